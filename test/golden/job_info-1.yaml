version: 1
worker_num: 2
server_num: 1
worker_ips: [localhost, localhost]
server_endpoints: [localhost]
accelerator_num: 0
optimizer_name: adam
strategy:
  mode: pipeline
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
  pipeline: true
  pipeline_micro_batch: 4
  pipeline_schedule: "1f1b"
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
  pipeline_stages: 2
origin_startup: |
  once:
    vectors.user = initialize({type: uniform, scale: 0.01})  # [4] for each id
    output.weight = initialize({type: uniform, scale: 0.4472135954999579})  # [1 x 5]
    output.bias = initialize({type: uniform, scale: 0.4472135954999579})  # [1]
origin_main: |
  for each batch:
    dense_input, ids, labels = read()
    vectors = embedding(ids, vectors.user)  # [4]
    x = concat(vectors, dense_input)  # [5]
    output = dense(x, output.weight, output.bias)  # [1]
    loss = loss(output, labels)
distributed_main: |
  each worker of stage 0:
    dense_input, ids, labels = read()  # a batch in 4 micro-batches of each lane
    pull(vectors.user)
    vectors = embedding(ids, vectors.user)  # [4]
    x = concat(vectors, dense_input)  # [5]
    send(x)  # to stage 1
    receive(x@grad)  # from stage 1
    vectors@grad = concat_backward(x@grad)
    vectors.user@grad = embedding_backward(vectors@grad)
    push(vectors.user@grad)
  each worker of stage 1:
    dense_input, ids, labels = read()  # a batch in 4 micro-batches of each lane
    receive(x)  # from stage 0
    output = dense(x, output.weight, output.bias)  # [1]
    output@grad = loss(output, labels)
    x@grad, output.weight@grad, output.bias@grad = dense_backward(output@grad, x)
    send(x@grad)  # to stage 0
    sum(output.weight@grad, output.bias@grad)  # over the lanes
    output.weight, output.bias = update(output.weight@grad, output.bias@grad)  # {type: adam, learning_rate: 0.001, beta1: 0.9, beta2: 0.999}
  each pserver:
    sum(vectors.user@grad)  # over the lanes
    vectors.user = update(vectors.user@grad)  # {type: adam, learning_rate: 0.001, beta1: 0.9, beta2: 0.999}
