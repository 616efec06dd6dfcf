#include "train/evaluation_options.h"

#include <algorithm>

#include "base/text.h"

namespace flotilla::train {
namespace {

// The first is the default.
std::vector<std::string> watchable(backend::Loss loss, bool has_groups) {
  if (loss == backend::Loss::kMulticlass) return {"logloss", "accuracy"};
  if (loss == backend::Loss::kRetrieval) return {"recall"};
  if (loss == backend::Loss::kRegression) return {"rmse", "mae"};
  return split(std::string("auc pr_auc logloss normalized_entropy accuracy rmse mae") +
                   (has_groups ? " group_auc" : ""),
               ' ');
}

}  // namespace

const std::vector<std::string>& figure_names() {
  static const auto names = split(
      "auc group_auc pr_auc logloss normalized_entropy calibration accuracy rmse mae recall", ' ');
  return names;
}

void EvaluationOptions::declare(config::Section& section) {
  const auto is_periodic = [this] { return every_steps.has_value(); };
  section
      .add("group_by", group_by, "A column, within each of whose values `group_auc` is measured.")
      .keeps_model();
  section.add("slices", slices, "Columns, for each of whose values all is measured again.")
      .keeps_model();
  section.add("weighted", weighted, "Whether rows count by `data.weight`, if that is set.")
      .keeps_model();
  section
      .add("recall_at", recall_at, "The k of a [retrieval](models.md#retrieval) model's `recall`.")
      .range(1, 1e6)
      .keeps_model();
  section.add("every_steps", every_steps, "Also evaluate after every so many steps.")
      .range(1, 1e15)
      .keeps_model();
  section.add("patience", patience, "Stop once so many evaluations in a row have brought no gain.")
      .range(1, 1e9)
      .only_with("`every_steps`", is_periodic)
      .keeps_model();
  section
      .add("keep_best", keep_best,
           "Keep the model of the best evaluation in `best-model/`. Unset: with `patience`.")
      .only_with("`every_steps`", is_periodic)
      .keeps_model();
  section
      .add("metric", metric,
           "What tells the best. Unset: `auc`, for classes `logloss`, for regression `rmse`, and "
           "for retrieval `recall`.")
      .only_with("`every_steps`", is_periodic)
      .keeps_model();
  section.add("task", task, "Whose metric that is, of several labels. Unset: the first's.")
      .only_with("`every_steps`", is_periodic)
      .keeps_model();
  section.add("min_gain", min_gain, "An improvement counts only if it is more than this.")
      .range(0, 1e30)
      .only_with("`every_steps`", is_periodic)
      .keeps_model();
}

void EvaluationOptions::resolve(const config::Value& source, const graph::Signature& signature) {
  data::refuse_repeats(slices, source["slices"]);
  const bool retrieves = signature.heads[0].loss == backend::Loss::kRetrieval;
  if (retrieves && !slices.empty())
    source["slices"].fail("a retrieval model is measured only as a whole; remove this");
  if (!retrieves && recall_at != EvaluationOptions().recall_at)
    source["recall_at"].fail(
        "this has an effect only with a retrieval model, such as the preset two_tower; remove it");
  std::vector<std::string> tasks(signature.heads.size());
  std::ranges::transform(signature.heads, tasks.begin(), &graph::Head::name);
  if (task && !data::find_name(tasks, *task))
    source["task"].fail("no label has this name" + suggest(*task, tasks));
  watched_task = task ? *data::find_name(tasks, *task) : 0;
  if (group_by &&
      std::ranges::count(signature.heads, backend::Loss::kBinary, &graph::Head::loss) == 0)
    source["group_by"].fail("only a binary label has an AUC; list the column in evaluation.slices");
  const std::vector<std::string> known =
      watchable(signature.heads[watched_task].loss, group_by.has_value());
  watched = lowercase(metric.value_or(known[0]));
  if (std::ranges::count(known, watched) > 0) return;
  source["metric"].fail(watched == "group_auc" && !group_by
                            ? "set evaluation.group_by to the column of the groups"
                            : "this label is not judged by that" + suggest(watched, known));
}

data::Purpose EvaluationOptions::purpose(data::Purpose::Rows rows, uint64_t seed) const {
  data::Purpose made{.rows = rows, .has_weights = weighted, .tags_categories = true, .seed = seed};
  if (group_by) made.tags.push_back({*group_by, "evaluation.group_by"});
  for (const std::string& column : slices) made.tags.push_back({column, "evaluation.slices"});
  return made;
}

}  // namespace flotilla::train
