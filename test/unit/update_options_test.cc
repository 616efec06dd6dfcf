// Optimizers, strategies and watching in the job file, and the exact sums of norms.
#include "base/text.h"
#include "config/yaml.h"
#include "optim/sums.h"
#include "roles/job/job.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

roles::Job job_from(const std::string& assignments) {
  std::vector<std::string> all{"data={dense: [x], sparse: [a]}", "model.hidden=[200, 100]"};
  for (const std::string& each : split(assignments, ';')) all.push_back(each);
  return roles::Job::load({{}, all});
}

}  // namespace

TEST_CASE("settings that do not go together are refused, with both sides named") {
  const std::vector<std::array<std::string, 3>> cases{
      {"optimizer={type: sgd, beta1: 0.5}", "optimizer.beta1", "the type here is sgd"},
      {"parameters=[{kind: sparse, optimizer: {rho: 0.5}}]", "rho", "the type here is adam"},
      {"optimizer.epsilon=0", "optimizer.epsilon", "type adam"},
      {"optimizer={clip_norm: 1, clip_global_norm: 1}", "clip_norm", "clip_global_norm"},
      {"optimizer.schedule={type: piecewise, boundaries: [3, 3], values: [1, 2, 3]}", "boundaries",
       "3 follows 3"},
      {"optimizer.schedule={type: piecewise, boundaries: [3], values: [1]}", "values",
       "boundaries has 1"},
      {"optimizer.schedule={type: piecewise, boundaries: [3]}", "values", "factors"},
      {"optimizer.schedule={type: cosine, period: 2}", "period", "the type here is cosine"},
      {"optimizer.schedule=noam", "noam", "warmup"},
      {"optimizer.schedule=exponential", "schedule", "decay_rate"},
      {"optimizer.schedule={type: piecewise, boundaries: 1, values: [1, 2]};"
       "parameters=[{kind: sparse, optimizer: {learning_rate: 1}}]",
       "learning_rate", "schedule.values"},
      {"optimizer.average={rate: 1, min_window: 20000}", "min_window", "max_window"},
      {"parameters=[{kind: dense, optimizer: {type: adagrad, row_wise: true}}]", "row_wise",
       "tables"},
      {"strategy.lars=true", "strategy.lars", "has adam"},
      {"strategy={lars: true, lamb: true}", "strategy.lamb", "strategy.lars"},
      {"strategy.lamb_configs.lamb_weight_decay=0", "lamb_configs", "strategy.lamb is off"},
      {"strategy={lamb: true, lamb_configs: {exclude_from_weight_decay: [norm]}}", "exclude",
       "'norm'"},
      {"strategy={mode: ps, lamb: true}", "strategy.async", "lamb for 'hidden2.weight'"},
      {"strategy.mode=ps;optimizer.clip_global_norm=1", "strategy.async", "clip_global_norm"},
      {"strategy={lamb: true, enable_backward_optimizer_op_deps: false}", "op_deps", "LAMB"},
      {"strategy.async_k_step=4;optimizer.average=0.1", "async_k_step", "optimizer.average"},
      {"strategy={async_k_step: 4, sync: true}", "async_k_step", "strategy.sync"},
      {"strategy={async_k_step: 4, mode: collective}", "async_k_step", "strategy.mode"},
      {"strategy={async_k_step: 4, use_thread_barrier: true}", "async_k_step",
       "use_thread_barrier"},
      {"strategy.async_k_step=4;trainer.device_worker=downpour", "async_k_step", "device_worker"},
      {"strategy.max_staleness=1", "max_staleness", "mode: collective"},
      {"strategy={mode: ps, use_thread_barrier: true, max_merge_var_num: 2}", "max_merge_var_num",
       "use_thread_barrier"},
      {"strategy={mode: ps, send_wait_times: 2}", "send_wait_times", "max_merge_var_num"},
      {"strategy={mode: ps, min_send_grad_num_before_recv: 2}", "min_send_grad",
       "independent_recv_thread"},
      {"strategy.independent_recv_thread=true;trainer.device_worker=hogwild",
       "independent_recv_thread", "device_worker"},
      {"trainer.pull_dense.threshold=2", "pull_dense", "device_worker"},
      {"trainer.stat_vars=[lable]", "stat_vars", "did you mean 'label'"},
      {"trainer={dump_fields: [hidden3], dump_fields_path: d}", "dump_fields", "'hidden3'"},
      {"trainer={dump_param: [linear.a], dump_fields_path: d}", "dump_param", "is a table"},
      {"trainer.dump_fields=[score]", "dump_fields", "dump_fields_path"},
      {"trainer.dump_file_num=2", "dump_file_num", "dump_fields"},
      {"trainer={dump_fields: score, dump_fields_path: d, user_define_dump_filename: ../x}",
       "user_define", "'/'"},
      {"optimizer.schedule={type: cosine, end_rate: 0.1}", "end_rate", "learning_rate"},
      {"trainer.trace=true", "trace", "folder"},
      {"parameters=[{kind: dense, frozen: true, optimizer: sgd}]", "optimizer", "frozen"},
      {"data.id=a", "data.id", "dump_fields"},
      {"strategy={a_sync: true, sync: true}", "a_sync", "strategy.sync"},
      {"strategy={async_k_step: 1, a_sync_configs: {k_steps: 2}}", "k_steps",
       "strategy.async_k_step"},
      {"strategy.a_sync_configs.k_step=1", "a_sync_configs.k_step", "did you mean 'k_steps'"},
      {"strategy.amp_configs.init_loss_scaling=8", "init_loss_scaling", "only with strategy.amp"},
      {"strategy.amp_configs.decr_ratio=0.5", "decr_ratio", "only with strategy.amp"}};
  for (const auto& each : cases) {
    CAPTURE(each[0]);
    const std::string error = error_of([&] { job_from(each[0]); });
    CHECK(has(error, each[1]));
    CHECK(has(error, each[2]));
  }
  CHECK(has(error_of([] { job_from("trainer.device_worker=hogwild").check_cluster(2, 1); }),
            "hogwild has no pservers"));
}

TEST_CASE("today's spellings mean the fields of 2020") {
  const std::vector<std::array<std::string, 2>> cases{
      {"strategy.sync=true;strategy.a_sync=true", "strategy.mode=ps"},
      {"strategy={mode: ps, a_sync: false}", "strategy={mode: ps, sync: true}"},
      {"strategy={a_sync: true, a_sync_configs: {k_steps: 0, send_queue_size: 2}}",
       "strategy={mode: ps, send_queue_size: 2}"},
      {"strategy.a_sync_configs.k_steps=9", "strategy.async_k_step=9"},
      {"strategy={mode: ps, execution_strategy: {use_thread_barrier: true}}",
       "strategy={mode: ps, use_thread_barrier: true}"},
      {"strategy={use_hierarchical_allreduce: true, hierarchical_allreduce_inter_nranks: 2}",
       "strategy={hierachical_allreduce: true, hierachical_allreduce_inter_ranks: 2}"},
      {"strategy={amp_configs: {init_loss_scaling: 32768, incr_ratio: 2.0}, build_strategy: "
       "{fuse_broadcast_ops: false}}",
       "strategy.fuse_broadcast_ops=false"}};
  for (const auto& each : cases) {
    CHECK(config::to_line(job_from(each[0]).write()) == config::to_line(job_from(each[1]).write()));
  }
}

TEST_CASE("a job that is written out is read back as the same job") {
  const roles::Job job = job_from(
      "strategy={mode: ps, sync: true, lars: true, lars_configs: {epsilon: 0.1}};"
      "optimizer={type: momentum, l2: 0.1, average: 0.1, schedule: {type: piecewise, boundaries: "
      "1, factors: [1, 2]}};"
      "parameters=[{kind: sparse, optimizer: {type: ftrl, schedule: cosine}}, {name: deep.bias, "
      "frozen: true}];"
      "trainer={stat_vars: label, dump_fields: score, dump_fields_path: d, enable_random_dump: "
      "true}");
  CHECK(roles::Job(job.write()).optimizers == job.optimizers);
  CHECK(!roles::Job(job.write()).difference(job, config::Scope::kAll));
  CHECK(!job.optimizers[0].l2);  // FTRL's means something else.
}

TEST_CASE("a norm has the same bits however its terms are ordered and divided") {
  std::vector<float> terms = random_floats(1, 5000);
  double expected = 0;
  for (size_t i = 0; i < terms.size(); ++i)
    expected += terms[i] = std::ldexp(std::abs(terms[i]), static_cast<int>(i % 100) - 50);
  std::array<optim::Sums, 3> sums;
  for (optim::Sums& each : sums) each.reset(2);
  for (size_t i = 0; i < terms.size(); ++i) {
    sums[0].add(1, terms[i]);
    sums[1 + i % 2].add(1, terms[permute(7, terms.size(), i)]);
  }
  sums[1].add(sums[2].words());
  CHECK(sums[1].words() == sums[0].words());
  CHECK(sums[0].norm(1) == static_cast<float>(std::sqrt(expected)));
  CHECK(sums[0].norm(0) == 0);
}

}  // namespace flotilla::testing
