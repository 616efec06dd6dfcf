#include "roles/run/figures.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace flotilla::roles {
namespace {

using nlohmann::ordered_json;

void write_task(const train::TaskFigures& task, ordered_json& json) {
  write_figures(task.whole, json);
  for (const auto& [column, values] : task.slices) {
    for (const auto& [value, figures] : values)
      write_figures(figures, json["slices"][printable(column)][printable(value)]);
  }
}

train::TaskFigures read_task(const std::string& name, const ordered_json& json) {
  train::TaskFigures task{name, read_figures(json)};
  const ordered_json slices = json.value("slices", ordered_json::object());
  for (const auto& [column, values] : slices.items()) {
    for (const auto& [value, figures] : values.items())
      task.slices[column][value] = read_figures(figures);
  }
  return task;
}

}  // namespace

std::string describe(const train::Figures& figures) {
  std::string text = counted(figures.examples, "example");
  for (const std::string& name :
       split(figures["logloss"] ? "auc group_auc logloss accuracy" : "rmse mae recall", ' ')) {
    if (const auto value = figures[name]) text += fmt::format(", {} {:.4f}", name, *value);
  }
  return figures.why_no_auc.empty() || figures.examples == 0
             ? text
             : text + "; no auc, as " + figures.why_no_auc;
}

void write_figures(const train::Figures& figures, ordered_json& json, bool is_brief) {
  json["examples"] = figures.examples;
  for (const std::string& name : train::figure_names()) {
    const std::optional<double> value = figures[name];
    if (value || !is_brief) json[name] = value ? ordered_json(*value) : ordered_json();
  }
  if (!figures.why_no_auc.empty()) json["why_no_auc"] = figures.why_no_auc;
  if (figures.groups > 0) json["groups"] = figures.groups;
  if (figures.group_share < 1) json["group_share"] = figures.group_share;
}

void write_evaluation(const train::Evaluation& evaluation, ordered_json& json) {
  write_task(evaluation.empty() ? train::TaskFigures() : evaluation[0], json);
  for (size_t task = 0; task < evaluation.size() && evaluation.size() > 1; ++task)
    write_task(evaluation[task], json["tasks"][printable(evaluation[task].name)]);
}

train::Figures read_figures(const ordered_json& json) {
  train::Figures figures{.examples = json.at("examples"),
                         .why_no_auc = json.value("why_no_auc", ""),
                         .groups = json.value("groups", uint64_t{0}),
                         .group_share = json.value("group_share", 1.0)};
  for (const std::string& name : train::figure_names()) {
    if (json.contains(name) && !json[name].is_null()) figures.values[name] = json[name];
  }
  return figures;
}

train::Evaluation read_evaluation(const ordered_json& json) {
  if (!json.contains("tasks")) return {read_task("", json)};
  train::Evaluation evaluation;
  for (const auto& [name, task] : json["tasks"].items())
    evaluation.push_back(read_task(name, task));
  return evaluation;
}

}  // namespace flotilla::roles
