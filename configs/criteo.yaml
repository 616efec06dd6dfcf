# DeepFM at its published size, for logs in Criteo's layout. test/bench/run measures this job.
# Add --set data.train=PATH.
strategy: {mode: ps, async: true}

data:
  columns: [label, I1..I13, C1..C26]
  dense: [I1..I13]
  sparse: [C1..C26]

model: {preset: deepfm, embedding_dim: 16, hidden: [400, 400, 400]}

parameters:
  - {kind: sparse, optimizer: {type: adagrad, learning_rate: 0.01}}

trainer: {batch_size: 512, seed: 1}
