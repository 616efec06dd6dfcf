#include "exports/features.h"

#include <nlohmann/json.hpp>

#include "checkpoint/sealed_json.h"

namespace flotilla::exports {
namespace {

using checkpoint::Json;
using data::Feature;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class Enum>
const char* word_for(Enum value, std::initializer_list<const char*> words) {
  return std::data(words)[static_cast<size_t>(value)];
}

Json source_keys(const Feature& feature, const data::DataOptions& options) {
  std::vector<std::string> missing = options.missing;
  missing.insert(missing.end(), feature.missing.begin(), feature.missing.end());
  const bool has_time = feature.time != data::TimePart::kNone;
  return {{"name", feature.name},
          {"column", feature.cross.empty() ? Json(feature.column.value_or(feature.name)) : Json()},
          {"separator", or_null(feature.separator)},
          {"missing", missing},
          {"time",
           has_time ? Json(data::time_part_names()[static_cast<size_t>(feature.time)]) : Json()}};
}

Json dense_keys(const Feature& feature, const data::DataOptions& options) {
  const data::Transform transform =
      feature.transform == data::Transform::kDefault ? options.dense_transform : feature.transform;
  Json own = source_keys(feature, options);
  own.update({{"width", feature.width},
              {"floats", feature.floats()},
              {"transform", word_for(transform, {"log", "none", "standardize", "buckets"})},
              {"mean", feature.mean},
              {"deviation", feature.deviation},
              {"boundaries", feature.boundaries},
              {"scale", feature.scale}});
  return own;
}

Json sparse_keys(const Feature& feature, const data::DataOptions& options) {
  Json parts = Json::array();
  for (const std::string& part : feature.cross)
    parts.push_back(sparse_keys(options.feature(part), options));
  Json own = source_keys(feature, options);
  own.update({{"boundaries", feature.buckets_ids() ? Json(feature.boundaries) : Json()},
              {"weights", or_null(feature.weights)},
              {"weight_separator", or_null(feature.weight_separator)},
              {"hash", feature.hash},
              {"cross", parts},
              {"length", or_null(feature.length)},
              {"keep", word_for(feature.keep, {"last", "first"})},
              {"hash_size", or_null(feature.hash_size)},
              {"pooling", word_for(feature.pooling, {"sum", "mean", "sqrtn", "none"})},
              {"cells", feature.cells()}});
  return own;
}

Json lookup_keys(const Network::Lookup& lookup, const Layout& layout) {
  Json fields = Json::array();
  for (size_t i = 0; i < lookup.cells.size(); ++i) {
    const Parameter& own = layout.parameters[lookup.parameters[i]];
    fields.push_back({{"cell", lookup.cells[i]},
                      {"table", layout.tables[own.table].name},
                      {"tensor", own.name}});
  }
  return {{"input", lookup.input}, {"dim", lookup.dim}, {"fields", fields}};
}

}  // namespace

std::string describe_features(const roles::Job& job, const Network& network) {
  const data::DataOptions& data = job.data;
  Json all{{"verbatim", data.verbatim},
           {"decimal", word_for(data.decimal, {"auto", "point", "comma"})},
           {"time_format", or_null(data.time_format)}};
  for (const char* key : {"dense", "sparse", "lookups", "scores"}) all[key] = Json::array();
  for (const std::string& name : data.dense)
    all["dense"].push_back(dense_keys(data.feature(name), data));
  for (const std::string& name : data.sparse)
    all["sparse"].push_back(sparse_keys(data.feature(name), data));
  for (const Network::Lookup& each : network.lookups)
    all["lookups"].push_back(lookup_keys(each, job.layout));
  for (size_t task = 0; task < data.tasks.size(); ++task) {
    using enum backend::Loss;
    const graph::Head& head = job.graph->signature().heads[task];
    all["scores"].push_back({{"name", head.name},
                             {"kind", head.loss == kBinary       ? "binary"
                                      : head.loss == kMulticlass ? "multiclass"
                                      : head.loss == kRegression ? "regression"
                                                                 : "retrieval"},
                             {"width", head.scores()},
                             {"classes", data.tasks[task].classes}});
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace flotilla::exports
