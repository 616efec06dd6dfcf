#include <fmt/format.h>

#include "checkpoint/model_folder.h"
#include "config/yaml.h"
#include "data/reader.h"
#include "graph/executor.h"
#include "ps/key_plan.h"
#include "roles/commands.h"

namespace flotilla::roles {
namespace {

constexpr size_t kBatchRows = 512;

// A saved model, whole, in this process.
class Scorer {
 public:
  Scorer(const checkpoint::SavedModel& model, Pulse& pulse)
      : job_(config::load_yaml(model.job_file())),
        store_(job_.layout, {}, backend::cpu_device()),
        keys_(job_.layout, shards_),
        executor_(*job_.graph, backend::cpu_device()) {
    model.load(store_, pulse);
    weights_.reset_to_zeros(job_.layout.dense_size);
    for (size_t b = 0; b < store_.dense().blocks().size(); ++b) {
      std::ranges::copy(store_.dense().weights(b),
                        weights_.data() + store_.dense().blocks()[b].start(job_.layout));
    }
  }

  const data::DataOptions& data() const { return job_.data; }

  ConstMatrix score(const data::Examples& examples) {
    keys_.build(examples.size, examples.ids.data(), examples.present.data());
    rows_.reset_to_zeros(keys_.row_floats());
    store_.read_rows(keys_.keys(0), table::Store::Unknown::kZeros,
                     rows_.data() + keys_.rows_start(0));
    const size_t outputs = job_.graph->signature().outputs;
    scores_.reset(examples.size * outputs);
    executor_.predict({.examples = examples.size,
                       .dense_input = examples.dense.data(),
                       .cells = {keys_.places()},
                       .weights = weights_.data(),
                       .rows = rows_.data()},
                      scores_.data());
    return {scores_.data(), examples.size, outputs};
  }

 private:
  const Job job_;
  const cluster::ShardMap shards_ = cluster::ShardMap::even(1);
  table::Store store_;
  ps::KeyPlan keys_;
  graph::Executor executor_;
  Buffer<float> weights_;
  Buffer<float> rows_;
  Buffer<float> scores_;
};

void print_scores(ConstMatrix scores) {
  std::string text;
  for (size_t r = 0; r < scores.rows; ++r) {
    text += fmt::format("{}\n", fmt::join(scores.row(r), scores.row(r) + scores.columns, "\t"));
  }
  print(text);
}

}  // namespace

// A bad row is never skipped here, since every later score would be on the wrong line.
void predict(const std::string& model_folder, const std::vector<std::string>& files) {
  std::vector<Path> paths;
  for (const std::string& pattern : files) {
    const std::vector<Path> found = list_files(pattern == "-" ? "/dev/stdin" : pattern);
    if (found.empty()) throw InputError("no file matches {}; correct the path", pattern);
    paths.insert(paths.end(), found.begin(), found.end());
  }
  Pulse pulse;
  Scorer scorer(checkpoint::SavedModel(model_folder, pulse), pulse);
  data::Examples examples(scorer.data());
  for (const Path& path : paths) {
    const auto reader = data::open_reader(path, scorer.data(), data::Labels::kIgnored);
    while (reader->next()) {
      reader->parse(examples);
      if (examples.size < kBatchRows) continue;
      print_scores(scorer.score(examples));
      examples.size = 0;
    }
  }
  print_scores(scorer.score(examples));
}

}  // namespace flotilla::roles
