# The job of deploy/quickstart, which also writes its data.
strategy:
  mode: ps
  sync: true

data:
  train: ../runs/quickstart/train.tsv
  eval: ../runs/quickstart/test.tsv
  columns: [label, I1..I13, C1..C26]
  label: label
  dense: [I1..I13]
  sparse: [C1..C26]

model:
  preset: deepfm
  embedding_dim: 8
  hidden: [64, 32]

parameters:
  - kind: sparse
    optimizer: {type: adagrad, learning_rate: 0.02}

trainer:
  device: cpu  # So that every cluster gives the same digest. The default takes a GPU if it can.
  lanes: 4  # Fixed, so that every cluster gives the same model.
  batch_size: 128
