#include "data/recipe.h"

#include <algorithm>

#include "base/text.h"

namespace flotilla::data {
namespace {

input::Query first_query(const DataOptions& options) {
  std::vector<std::string> labels;
  for (const LabelOptions& task : options.tasks) {
    if (!task.is_implicit() && !find_name(labels, task.column)) labels.push_back(task.column);
  }
  int64_t most_items = options.max_ids;
  for (const auto& [name, feature] : options.described)
    most_items = std::max(most_items, feature.width);
  return {options, std::move(labels), static_cast<size_t>(most_items)};
}

}  // namespace

Recipe::Recipe(DataOptions data, Purpose use)
    : options(std::move(data)),
      purpose(std::move(use)),
      dense_width(options.dense_width()),
      sparse_width(options.sparse_cells().size()),
      query(first_query(options)) {
  for (const LabelOptions& task : options.tasks) {
    const bool is_number = task.at_least || task.kind == LabelOptions::Kind::kNumber;
    if (purpose.has_labels && !task.is_implicit())
      labels.push_back(query.add({task.column, "data.label", false, is_number}));
  }
  for (const std::string& name : options.dense) {
    if (purpose.has_dense) dense.push_back(source_of(name, "data.dense", true));
  }
  for (const std::string& name : options.sparse)
    sparse.push_back(source_of(name, "data.sparse", false));
  if (options.weight && purpose.has_weights)
    weight = query.add({*options.weight, "data.weight", false, true});
  if (options.holdout_by && purpose.rows != Purpose::Rows::kAll)
    time = query.add({*options.holdout_by, "data.holdout_by"});
  for (const input::Query::Column& tag : purpose.tags) tags.push_back(query.add(tag));
  for (const auto& [name, feature] : options.described) {
    if (feature.lacks_moments() || feature.lacks_boundaries())
      unfitted.push_back(source_of(name, "data.features", true));
  }
}

Recipe::Source Recipe::source_of(const std::string& name, const char* key, bool is_dense) {
  static const Feature plain;
  const auto found = options.described.find(lowercase(name));
  Source source{.feature = found != options.described.end() ? &found->second : &plain,
                .is_plain = found == options.described.end()};
  const Feature& feature = *source.feature;
  if (std::string_view(key) == "data.sparse" && find_name(purpose.unread, name))
    return {.feature = &feature, .is_unread = true};
  for (const std::string& part : feature.cross)
    source.parts.push_back(source_of(part, "a cross", false));
  if (!feature.cross.empty()) return source;
  const bool is_number = (is_dense || feature.has_buckets()) && feature.width == 1 &&
                         !feature.separator && feature.time == TimePart::kNone;
  source.column =
      static_cast<uint32_t>(query.add({feature.column.value_or(name), key, true, is_number}));
  if (feature.weights && !is_dense)
    source.weights = query.add({*feature.weights, "data.features", true});
  return source;
}

}  // namespace flotilla::data
