// The commands that score files.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"
#include "roles/run/figures.h"
#include "serve/commands.h"
#include "serve/scorer.h"

namespace flotilla::serve {
namespace {

void log_skipped(const Scorer::Batch& batch, const char* what) {
  for (const auto& [before, row] : batch.skipped) log::warning("{} {}", what, row.what());
}

// A bad row keeps its line, since every later score would otherwise be on the wrong one.
std::string lines_of(const Scorer::Batch& batch, const graph::Signature& signature,
                     bool are_scores) {
  const data::Examples& examples = batch.examples;
  std::vector<float> scores(are_scores ? signature.scores() : batch.outputs.columns);
  std::string text;
  auto skipped = batch.skipped.begin();
  for (size_t r = 0;; ++r) {
    for (; skipped != batch.skipped.end() && skipped->first == r; ++skipped)
      text.append(examples.tag_width, '\t')
          .append(join(std::vector<std::string>(scores.size(), "nan"), "\t")) += '\n';
    if (r == examples.size) return text;
    for (const std::string& tag : examples.tags_of(r)) {
      append_escaped(tag, text);
      text += '\t';
    }
    std::copy_n(batch.outputs.row(r), scores.size(), scores.begin());
    if (are_scores) signature.score(batch.outputs.row(r), scores.data());
    fmt::format_to(std::back_inserter(text), "{}\n", fmt::join(scores, "\t"));
  }
}

}  // namespace

void predict(const ScoringArguments& arguments) {
  Scorer scorer(arguments.model, arguments.assignments);
  data::Purpose purpose{.has_labels = false, .has_weights = false};
  for (const std::string& column : arguments.kept) purpose.tags.push_back({column, "--keep"});
  const graph::Graph& graph = *scorer.job().graph;
  std::optional<size_t> node;
  if (arguments.layer) node = graph.find_layer(*arguments.layer, {.key = "--layer"});
  const auto visit = [&](const Scorer::Batch& batch) {
    return [&batch, text = lines_of(batch, graph.signature(), !node)] {
      log_skipped(batch, "no score for");
      print(text);
    };
  };
  scorer.score(arguments.files, purpose, visit, node);
}

void evaluate(const ScoringArguments& arguments) {
  Scorer scorer(arguments.model, arguments.assignments);
  const roles::Job& job = scorer.job();
  train::Metrics metrics(job.graph->signature(), job.evaluation);
  uint64_t bad_rows = 0;
  scorer.score(arguments.files, job.evaluation.purpose(data::Purpose::Rows::kAll, 0),
               [&](const Scorer::Batch& batch) {
                 return [&] {
                   log_skipped(batch, "skipped");
                   bad_rows += batch.skipped.size();
                   metrics.add(batch.examples, batch.outputs);
                 };
               });
  nlohmann::ordered_json json{{"examples", 0}, {"bad_rows", bad_rows}};
  roles::write_evaluation(metrics.evaluation(), json);
  print(json.dump(2) + "\n");
}

}  // namespace flotilla::serve
