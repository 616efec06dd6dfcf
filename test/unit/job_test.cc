#include "roles/job/job.h"

#include "config/yaml.h"
#include "roles/node/node_job.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using config::Scope;
using roles::Job;

const std::string kData = "data: {dense: [x], sparse: [a, b]}\n";

Job job_of(const std::string& text) {
  return Job(config::parse_yaml(text, "job.yaml", "/jobs"));
}

Job job_with(std::vector<std::string> assignments) {
  assignments.insert(assignments.begin(), "data={dense: [x], sparse: [a, b]}");
  return Job::load({{}, assignments});
}

}  // namespace

TEST_CASE("a wrong job is refused with its place and the fix") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"trainer:\n  epoch: 2", "job.yaml:3: trainer.epoch: unknown key; did you mean 'epochs'?"},
      {"epochs: 2", "indent it under 'trainer'"},
      {"trainer: {seed: 1}\ntrainer: {}", "job.yaml:3: trainer: this key is repeated"},
      {"trainer: {epochs: 0}", "0 is out of range; give a value from 1"},
      {"trainer: {epochs: two}", "expected a whole number, not 'two'"},
      {"trainer: {batch_size: 8, global_batch_size: 8}", "batch_size is set too"},
      {"trainer: {lanes: 3, global_batch_size: 8}", "a multiple of the 3 lanes"},
      {"trainer: {device: 'cuda:x'}", "choose from auto, cpu, cuda and cuda:N"},
      {"strategy: {mode: ps, nccl_comm_num: 2}", "no parameter is allreduced"},
      {"strategy: {hierachical_allreduce: true}", "set hierachical_allreduce_inter_ranks"},
      {"strategy: {hierachical_allreduce_inter_ranks: 2}", "set hierachical_allreduce: true"},
      {"strategy: {sync_nccl_allreduce: false}", "raise nccl_comm_num"},
      {"strategy: {fuse_grad_size_in_MB: 1}", "set fuse_all_reduce_ops: true"},
      {"parameters: [{kind: sparse, home: workers}]", "is a table"},
      {"strategy: {mode: ps}\nparameters: [{kind: dense, home: workers}]",
       "needs a synchronous job"},
      {"trainer: {batch_size: 1e7}\nmodel: {embedding_dim: 1000}", "lower trainer.batch_size"},
      {"trainer:\n\tseed: 1", "indent with spaces"},
      {"strategy: {sync: true, async: true}", "both true"},
      {"strategy: {mode: collective, enable_ps: true}", "says otherwise"},
      {"strategy: {heter_in_flight: 2}", "only with strategy.mode: heter"},
      {"strategy: {auto: true, auto_may_change: [precison]}", "did you mean 'precision'?"},
      {"strategy: {pipeline_micro_batch: 5}", "only with strategy.pipeline"},
      {"optimizer: {type: adam, momentum: 0.5}", "only with type momentum"},
      {"optimizer: adamm", "did you mean 'adam'?"},
      {"model: {preset: lr, hidden: [4]}", "model.hidden: this has an effect only"},
      {"model: {loss: multiclass}", "data.label.classes"},
      {"model: {tables: {t: [a, c]}}", "'c' is not in data.sparse"},
      {"model: {tables: {b: [a]}}", "has a table of its own"},
      {"model: {layers: [{type: dense, input: dense_input, units: 2}]}", "the loss needs 1"},
      {"model: {layers: [{type: dense, input: dens_input}]}", "did you mean 'dense_input'?"},
      {"parameters: [{name: hiden1.bias, optimizer: sgd}]", "did you mean 'hidden1.bias'?"},
      {"parameters: [{optimizer: sgd}]", "by name or by kind"},
      {"parameters: [{kind: dense}]", "sets nothing"},
  };
  for (const auto& entry : cases) {
    CAPTURE(entry.first);
    CHECK(has(error_of([&] { job_of(kData + entry.first); }), entry.second));
  }
}

TEST_CASE("a job file has limits of size") {
  const Scratch scratch;
  const Path large = scratch.write("job.yaml", std::string(config::kMaxFileBytes + 1, '#'));
  CHECK(has(error_of([&] { config::load_yaml(large); }), "limit of 1024 KiB"));
  CHECK(has(error_of([] { config::parse_yaml("a: &a [*a]", "job.yaml"); }), "aliases"));
}

TEST_CASE("what a paste leaves in a job file is named") {
  const Scratch scratch;
  const auto error_with = [&](const char* text) {
    return error_of([&] { roles::Job::load({{scratch.write("job.yaml", text)}}); });
  };
  CHECK(has(error_with(""), "job.yaml is empty"));
  CHECK(has(error_with("```yaml\ndata: {}\n```\n"), "Markdown"));
  CHECK(has(error_with("data:\n  label:\xC2\xA0y\n  dense: [x]\n"), "no-break space"));
}

TEST_CASE("every field of the strategy may be written at its default") {
  const config::Value fields = job_of(kData).write()["strategy"];
  for (const std::string& name : fields.names)
    CHECK_NOTHROW(job_with({fmt::format("strategy.{}={}", name, config::to_line(fields[name]))}));
}

TEST_CASE("sync and async follow from what is written") {
  const auto is_sync = [](const std::string& strategy) {
    return job_with({"strategy=" + strategy}).strategy.sync;
  };
  CHECK(is_sync("{}"));
  CHECK(is_sync("{mode: collective, async: true}"));
  CHECK(is_sync("{mode: PS, sync: true}"));
  CHECK(is_sync("{mode: ps, async: false}"));
  CHECK(!is_sync("{mode: ps}"));
  CHECK(!is_sync("{enable_ps: true}"));
}

TEST_CASE("overrides merge maps and replace lists, and paths are relative to their file") {
  const Scratch scratch;
  const Path first = scratch.write(
      "a/job.yaml", "data: {train: x.csv, sparse: [C1..C3]}\ntrainer: {epochs: 2, seed: 5}");
  const Path second = scratch.write("b/more.yaml", "data: {eval: ../y.csv, sparse: [C08..C10]}");
  const Job job = Job::load({{first, second}, {"trainer.epochs=3"}});
  CHECK(job.data.train[0] == scratch / "a/x.csv");
  CHECK(job.data.eval[0] == std::filesystem::weakly_canonical(scratch / "y.csv"));
  CHECK(std::vector<std::string>(job.data.sparse) == std::vector<std::string>{"C08", "C09", "C10"});
  CHECK(job.trainer.epochs == 3);
  CHECK(job.trainer.seed == 5);
}

TEST_CASE("a rule reaches only what it selects") {
  const Job job = job_with({"optimizer={type: adam, learning_rate: 0.5, beta1: 0.1}",
                            "parameters=[{kind: sparse, optimizer: adagrad}, {name: 'hidden1.*', "
                            "optimizer: {beta2: 0.2}, initializer: {type: constant, scale: 3}}]"});
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    const Parameter& parameter = job.layout.parameters[p];
    const bool named = parameter.name.starts_with("hidden1.");
    CHECK(job.optimizers[p].rule ==
          (parameter.sparse ? optim::Rule::kAdagrad : optim::Rule::kAdam));
    CHECK(job.optimizers[p].learning_rate == 0.5);
    CHECK(job.optimizers[p].beta1 == (parameter.sparse ? 0.9 : 0.1));
    CHECK((job.optimizers[p].beta2 == 0.2) == named);
    CHECK((parameter.initializer.scale == 3) == named);
  }
}

TEST_CASE("a written job reads back as the same job") {
  const Job job = job_with({"data.missing=['', 'no', '1.0', 'a: b', '#']", "data.separator=tab",
                            "model.tables={both: [a, b]}", "data.label={classes: 3}"});
  CHECK(job.layout.tables.size() == 1);
  for (const config::Value& written : {job.write(), job.write_layers()}) {
    const Job again = job_of(config::to_yaml(written));
    CHECK(!job.difference(again, Scope::kAll));
    CHECK(again.data.missing == job.data.missing);
  }
}

TEST_CASE("a job's hash follows what affects the model") {
  const std::string hash = job_with({}).hash();
  CHECK(job_with({"trainer.thread_num=3", "cluster.node_timeout=5", "trainer.epochs=1"}).hash() ==
        hash);
  CHECK(job_with({"trainer.seed=3"}).hash() != hash);
  CHECK(job_with({"model.hidden=[]"}).hash() != hash);
}

TEST_CASE("a node's job may differ only in what belongs to its host") {
  const std::string common = config::to_yaml(job_with({"data.train=/there"}).write());
  const auto agree = [&](const std::string& assignment) {
    return roles::NodeJob({{}, {assignment}}).agree_with(common);
  };
  CHECK(agree("data.train=/here").data.train[0] == "/here");
  CHECK(agree("trainer.thread_num=3").data.train[0] == "/there");
  CHECK(has(error_of([&] { agree("trainer.seed=9"); }), "trainer.seed is 9 here, but 0 on"));
  CHECK(has(error_of([&] { agree("model.embedding_dim=2"); }), "model.embedding_dim is 2"));
  CHECK(has(error_of([&] { agree("optimizer.learning_rate=1"); }), "optimizer.learning_rate"));
  CHECK(has(error_of([&] { agree("trainer.init_from=/m"); }), "trainer.init_from"));
}

TEST_CASE("an override keeps what a shorthand said") {
  const roles::Job job =
      roles::Job::load({{},
                        {"data={sparse: [a], label: y}", "optimizer=sgd",
                         "optimizer.learning_rate=0.5", "data.label.at_least=4"}});
  CHECK(job.optimizer.rule == optim::Rule::kSgd);
  CHECK(job.data.label.column == "y");
}

TEST_CASE("a setting that would do nothing, or harm, is refused") {
  for (const auto& [assignment, cause] : std::vector<std::pair<std::string, std::string>>{
           {"model.preset=fm", "fm needs two columns"},
           {"model.layers=[{type: dense, input: dense_input}]", "no layer reads 'a'"},
           {"model.layers=[{type: embedding, dim: 1}]", "no layer has dense_input"},
           {"model.layers=[{name: e, type: embedding}, {type: concat, input: [e, dense_input]}, "
            "{type: dense, activation: sigmoid}]",
            "gives logits"},
           {"parameters=[{kind: dense, initializer: {scale: 0}}]", "nothing would be drawn"}}) {
    const roles::JobArguments arguments{{}, {"data={dense: [x], sparse: [a]}", assignment}};
    CHECK(has(error_of([&] { roles::Job::load(arguments); }), cause));
  }
}

}  // namespace flotilla::testing
