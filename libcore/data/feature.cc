#include "data/feature.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace flotilla::data {
namespace {

void check_keys(const Feature& feature, const config::Value& source, bool is_dense,
                bool is_sparse) {
  const auto refuse_any = [&](const char* keys, const char* why) {
    for (const std::string& key : split(keys, ' ')) {
      if (!source[key].is_null()) source[key].fail(fmt::format("{}; remove it", why));
    }
  };
  if (!is_dense)
    refuse_any("width transform scale mean deviation", "this is for a feature in data.dense");
  if (!is_sparse)
    refuse_any("cross pooling length keep weights weight_separator hash hash_size",
               "this is for a feature in data.sparse");
  if (!feature.cross.empty()) {
    refuse_any("column separator missing time boundaries quantiles weights weight_separator hash",
               "a cross takes this from its parts");
    if (is_dense) source["cross"].fail("a cross is sparse; remove it from data.dense");
    if (feature.cross.size() < 2) source["cross"].fail("list two or more columns or features");
  }
  if (feature.weights) refuse_any("weight_separator", "`weights` gives the weights");
  if (!is_sparse && feature.width == 1)
    refuse_any("separator", "a dense feature has one value unless `width` says more");
}

void check_numbers(const Feature& feature, const config::Value& source) {
  if (std::ranges::adjacent_find(feature.boundaries, std::greater_equal<>()) !=
      feature.boundaries.end())
    source["boundaries"].fail("they must rise");
  if (feature.quantiles && std::ssize(feature.boundaries) >= *feature.quantiles)
    source["boundaries"].fail("there are more than `quantiles` needs; remove one of the two");
  if (feature.mean.size() != feature.deviation.size() ||
      (!feature.mean.empty() && std::ssize(feature.mean) != feature.width))
    source.fail("give a `mean` and a `deviation` for each value, or neither");
  if (std::ranges::any_of(feature.deviation, [](double each) { return each <= 0; }))
    source["deviation"].fail("it must be above 0");
}

}  // namespace

void Feature::declare(config::Section& section) {
  section.add("column", column, "Where its value comes from. Unset: the column of its own name.");
  section.add("separator", separator,
              "What stands between the values of a cell of text. `space` is any run of spaces.");
  section.add("missing", missing, "Values that stand for none in this feature.");
  section.choice("time", time, time_part_names(),
                 "Take this part of a [timestamp](features.md#time).");
  section.add("boundaries", boundaries, "Rising numbers, each of which starts a bucket.");
  section.add("quantiles", quantiles, "So many buckets, with the same share of the rows in each.")
      .range(2, 10000);

  section.add("width", width, "Dense: the number of values in a cell.").range(1, 1 << 20);
  section.choice("transform", transform, {"log", "none", "standardize", "buckets", "default"},
                 "Dense: in place of `data.dense_transform`.");
  section.add("scale", scale, "Dense: a factor, after the transform.");
  const auto standardizes = [this] { return transform == Transform::kStandardize; };
  section.add("mean", mean, "Dense: one for each value. Unset: the data's.")
      .only_with("`transform: standardize`", standardizes);
  section.add("deviation", deviation, "Dense: the same for the standard deviation.")
      .only_with("`transform: standardize`", standardizes);

  section.add("cross", cross,
              "Sparse: columns or features, each combination of whose values is an id.");
  section.choice(
      "pooling", pooling, {"sum", "mean", "sqrtn", "none"},
      "Sparse: how the vectors of a list become one. `none` keeps `length` of them, in order.");
  section.add("length", length, "Sparse: a longer list is cut to so many ids.").range(1, 10000);
  section.choice("keep", keep, {"last", "first"}, "Sparse: which of them stay.")
      .only_with("`length`", [this] { return length.has_value(); });
  section.add("weights", weights, "Sparse: a column with a weight for each id.");
  section.add("weight_separator", weight_separator,
              "Sparse: what stands between an id and its weight, such as `:`.");
  section.add("hash", hash,
              "Sparse: if false, values are whole numbers that are their own 64-bit ids.");
  section.add("hash_size", hash_size, "Sparse: ids are taken modulo this, which bounds the table.")
      .range(1, 9e18);
}

Feature Feature::read(const std::string& name, const config::Value& source, bool is_dense,
                      bool is_sparse) {
  Feature feature{name};
  config::Section section;
  feature.declare(section);
  section.read(source);
  check_keys(feature, source, is_dense, is_sparse);
  check_numbers(feature, source);
  for (const auto& [key, text] : {std::pair{"separator", &feature.separator},
                                  {"weight_separator", &feature.weight_separator}}) {
    if (*text && (*text)->empty()) source[key].fail("it is empty; remove it");
    if (*text && equal_ignoring_case(**text, "space")) *text = " ";
  }
  if (feature.pooling == Pooling::kNone && !feature.length)
    source["pooling"].fail("set `length` to the number of ids to keep");
  if (is_dense && !is_sparse && feature.has_buckets()) {
    if (feature.transform != Transform::kDefault && feature.transform != Transform::kBuckets)
      source["transform"].fail(
          "a dense feature with buckets is one-hot; remove this, or list the feature in "
          "data.sparse too");
    feature.transform = Transform::kBuckets;
  }
  return feature;
}

config::Value Feature::write() const {
  const auto all_keys = [](Feature feature) {
    config::Section section;
    feature.declare(section);
    return section.write();
  };
  const config::Value all = all_keys(*this);
  const config::Value defaults = all_keys({});
  config::Value own = config::Value::map();
  for (const std::string& key : all.names) {
    const bool is_empty = all[key].is_list() && all[key].items.empty();
    if (!is_empty && config::first_difference(all[key], defaults[key])) own.set(key, all[key]);
  }
  return own;
}

}  // namespace flotilla::data
