# The job that the systemd units and the compose file start with. Put your own data and columns here.
# `worker generate /var/lib/flotilla/train.tsv --rows 2000000` makes up a file that suits it.
strategy:
  mode: ps
  sync: true
  elastic: true  # Workers and pservers may join and leave.

data:
  train: /var/lib/flotilla/train.tsv
  holdout: 0.05
  columns: [label, I1..I13, C1..C26]
  dense: [I1..I13]
  sparse: [C1..C26]

model: {preset: deepfm, embedding_dim: 8, hidden: [64, 32]}

parameters:
  - {kind: sparse, optimizer: {type: adagrad, learning_rate: 0.02}}

trainer:
  lanes: 8  # The most workers that can take part.
  batch_size: 128
