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
  train: ["/tmp/flotilla-golden/part-*.gz"]
  eval: []
  holdout: 0.25
  holdout_by: at
  format: auto
  columns: []
  skip_lines: 0
  decimal: auto
  verbatim: false
  label_file: [images-idx3, labels-idx1]
  s3:
    anonymous: false
    attempts: 8
  missing: []
  dense: [price]
  sparse: [user, tags, seen, band, hour, both]
  features:
    band:
      column: price
      quantiles: 3
    both:
      cross: [user, band]
      hash_size: 8
    hour:
      column: at
      time: hour
      hash_size: 4
    price:
      transform: standardize
    seen:
      separator: " "
      pooling: none
      length: 2
      keep: last
      hash: false
    tags:
      separator: "|"
      pooling: sqrtn
  max_ids: 10000
  labels:
    - {column: click, positive: [], negative: [], classes: [], loss: auto, weight: 1, optional: false}
    - {column: spent, positive: [], negative: [], classes: [], loss: regression, weight: 1, optional: true}
  keep_negatives: 1
  dense_transform: log
  max_bad_rows: 0
  max_bad_fraction: 0
  in_memory: false
  stream: false
  local: false
  label:
    column: label
    positive: []
    negative: []
    classes: []
model:
  preset: dnn
  embedding_dim: 2
  hidden: [4]
  loss: auto
optimizer:
  type: adam
  learning_rate: 0.05
  beta1: 0.9
  beta2: 0.999
  schedule:
    type: constant
trainer:
  epochs: 2
  batch_size: 5
  lanes: 2
  seed: 0
  shuffle: true
  shuffle_window: 8192
  device: auto
  tf32: false
  host_tables: false
  init_from: []
  stat_vars: []
  dump_fields: []
  dump_param: []
  check_nan: false
  debug: false
  trace: []
  device_worker: direct
  pull_dense:
    sleep_time_ms: 0
    threshold: 1
evaluation:
  slices: []
  weighted: true
  every_steps: 3
  min_gain: 0
checkpoint:
  every_seconds: 600
  keep_last: 2
  at_end: false
cluster:
  join_timeout: 300
  node_timeout: 30
  progress_timeout: 600
  recovery_timeout: 600
  replication_factor: 1
  trust_network: false
