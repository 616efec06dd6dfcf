strategy:
  mode: collective
  enable_ps: false
  sync: true
  async: false
model:
  declared:
    - {name: t, kind: sparse, shape: [2], optimizer: adagrad, initializer: {type: constant, scale: 0.5}}
    - {name: d, kind: dense, shape: [3], optimizer: adam}
trainer:
  own_loop: true
  seed: 0
checkpoint:
  every_seconds: 0
  keep_last: 2
  at_end: true
optimizer:
  type: adam
  learning_rate: 0.001
  beta1: 0.9
  beta2: 0.999
  schedule:
    type: constant
parameters: ~
tables: ~
cluster:
  join_timeout: 300
  node_timeout: 30
  progress_timeout: 600
  recovery_timeout: 600
  replication_factor: 1
  trust_network: false
  spill_dir: []
