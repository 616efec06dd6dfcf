# The job of this run, with its defaults. Format 1.
strategy:
  mode: ps
  enable_ps: true
  sync: true
  async: false
  elastic: false
  hierachical_allreduce: false
  hierachical_allreduce_inter_ranks: 1
  nccl_comm_num: 1
  sync_nccl_allreduce: true
  fuse_all_reduce_ops: false
  fuse_grad_size_in_MB: 32
  fuse_broadcast_ops: true
  enable_backward_optimizer_op_deps: true
  async_k_step: -1
  max_merge_var_num: 1
  send_queue_size: 16
  send_wait_times: 1
  independent_recv_thread: false
  min_send_grad_num_before_recv: 1
  thread_pool_size: 1
  runtime_split_send_recv: false
  use_thread_barrier: false
  lars: false
  lamb: false
  amp: false
  amp_loss_scaling: 32768
  recompute: false
  recompute_checkpoints: []
  localsgd: false
  localsgd_k_step: 4
  dgc: false
  gradient_merge: false
  gradient_merge_k_step: 1
  pipeline: false
  pipeline_micro_batch: 1
  sync_batch_norm: false
  auto: false
  fuse_all_optimizer_ops: false
  fuse_elewise_add_act_ops: false
  fuse_bn_act_ops: false
  fuse_relu_depthwise_conv: false
  enable_auto_fusion: false
  enable_inplace: false
  sequential_execution: false
  num_threads: 1
  num_iteration_per_drop_scope: 1
  num_iteration_per_run: 1
data:
  format: auto
  train: [/tmp/flotilla-golden/rows.csv]
  eval: []
  holdout: 0
  columns: []
  missing: []
  dense: [x, z]
  sparse: [user, city]
  dense_transform: log
  max_bad_rows: 0
  max_bad_fraction: 0
  in_memory: false
  stream: false
  label:
    column: click
    positive: []
    negative: []
    classes: []
model:
  preset: deepfm
  embedding_dim: 2
  hidden: [3]
  loss: binary
optimizer:
  type: rmsprop
  learning_rate: 0.001
  momentum: 0.5
  epsilon: 0.001
  rho: 0.95
  centered: true
  schedule:
    type: constant
  average:
    rate: 0.5
    min_window: 3
    max_window: 10000
parameters:
  - {name: "embedding.*", optimizer: {type: adagrad, learning_rate: 0.05, epsilon: 0.001, row_wise: true}}
  - {name: "linear.*", optimizer: {type: ftrl, learning_rate: 0.1}}
  - {name: hidden1.weight, optimizer: {type: adadelta, learning_rate: 1}}
trainer:
  epochs: 1
  batch_size: 3
  lanes: 2
  seed: 0
  shuffle: true
  shuffle_window: 8192
  device: auto
  tf32: false
  host_tables: false
  init_from: []
  stat_vars: [label]
  dump_fields: []
  dump_param: []
  check_nan: false
  debug: false
  trace: []
  device_worker: direct
  pull_dense:
    sleep_time_ms: 0
    threshold: 1
checkpoint:
  every_seconds: 600
  keep_last: 2
  at_end: true
cluster:
  join_timeout: 300
  node_timeout: 30
  progress_timeout: 600
  recovery_timeout: 600
  replication_factor: 1
  trust_network: false
