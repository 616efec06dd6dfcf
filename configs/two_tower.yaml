# Two towers that retrieve films, from MovieLens's ratings.csv. Add --set data.train=PATH.
#   worker predict MODEL movies.csv --layer item --keep movieId   # A vector for each film.
data:
  holdout: 0.2
  label: {column: rating, at_least: 4}  # With only pairs in the file: {implicit: true}
  sparse: [userId, movieId]

model: {preset: two_tower, item: [movieId], embedding_dim: 32, hidden: [], temperature: 0.3}

parameters:
  - {kind: sparse, optimizer: {type: adagrad, learning_rate: 0.02}}

trainer: {lanes: 2, batch_size: 256, epochs: 6}

evaluation: {recall_at: 50}
