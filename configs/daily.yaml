# DeepFM on a log in Criteo's layout for each day, with tables that stay bounded. It waits for
# the next day until it is stopped. docs/daily.md explains it.
strategy: {mode: ps, sync: true}

data:
  train: logs/%Y-%m-%d.tsv
  columns: [label, I1..I13, C1..C26]
  dense: [I1..I13]
  sparse: [C1..C26]

model: {preset: deepfm, embedding_dim: 16, hidden: [64, 32]}

parameters:
  - {kind: sparse, optimizer: {type: adagrad, learning_rate: 0.01}}

tables:
  "*": {admit_after: 2, max_age: 7}

publish:
  require: {rows: 1000, auc: 0.6}

trainer: {batch_size: 512, lanes: 2}
