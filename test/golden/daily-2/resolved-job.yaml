# The job of this run, with its defaults. Format 1.
strategy:
  mode: collective
  enable_ps: false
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
  amp_dtype: auto
  amp_loss_scaling: 32768
  amp_dynamic_loss_scaling: true
  amp_incr_every_n_steps: 1000
  amp_decr_every_n_nan_or_inf: 2
  amp_incr_ratio: 2
  amp_decr_ratio: 0.8
  pipeline: false
  pipeline_micro_batch: 1
  pipeline_cuts: []
  pipeline_schedule: "1f1b"
  heter_in_flight: 4
  gradient_merge: false
  gradient_merge_k_step: 1
  gradient_merge_avg: true
  localsgd: false
  localsgd_k_step: 4
  localsgd_begin_step: 1
  dgc: false
  dgc_rampup_begin_step: 0
  dgc_rampup_step: 1
  dgc_sparsity: [0.999]
  fuse_all_optimizer_ops: false
  num_iteration_per_drop_scope: 1
  num_iteration_per_run: 1
  recompute: false
  recompute_checkpoints: []
  sync_batch_norm: false
  fuse_elewise_add_act_ops: false
  fuse_bn_act_ops: false
  fuse_relu_depthwise_conv: false
  enable_auto_fusion: false
  enable_inplace: false
  sequential_execution: false
  num_threads: 1
  auto: false
  auto_may_change: []
data:
  train: ["/tmp/flotilla-golden/days/%Y-%m-%d"]
  eval: []
  holdout: 0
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
  sparse: [user, item]
  max_ids: 10000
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
  hidden: [2]
  loss: binary
optimizer:
  type: adagrad
  learning_rate: 0.1
  schedule:
    type: constant
tables:
  user:
    max_age: 1
    keep_keys: true
    precision: fp16
  item:
    admit_after: 2
trainer:
  epochs: 1
  batch_size: 16
  lanes: 1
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
  recall_at: 10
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
  spill_dir: []
passes:
  last: latest
  skip: []
  quiet_seconds: 10
  missing: wait
  timeout: 172800
publish:
  base_every: 7
  keep_bases: 2
  on_failure: continue
