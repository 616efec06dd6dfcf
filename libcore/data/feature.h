// How one input of the model is made from a row: an entry of `data.features`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/section.h"
#include "data/times.h"

namespace flotilla::data {

enum class Transform { kLog, kNone, kStandardize, kBuckets, kDefault };

struct Feature {
  enum class Pooling { kSum, kMean, kSqrtN, kNone };
  enum class Keep { kLast, kFirst };

  // The entry `name`, which is among the dense features, the sparse ones, or both.
  static Feature read(const std::string& name, const config::Value& source, bool is_dense,
                      bool is_sparse);
  void declare(config::Section& section);
  // The keys that are not at their defaults.
  config::Value write() const;

  bool has_buckets() const { return quantiles || !boundaries.empty(); }
  size_t buckets() const {
    return quantiles ? static_cast<size_t>(*quantiles) : boundaries.size() + 1;
  }
  // Whether its ids are the numbers of buckets.
  bool buckets_ids() const { return has_buckets() && transform != Transform::kBuckets; }
  // What it takes of an example's dense values, or of its sparse cells.
  size_t floats() const {
    return static_cast<size_t>(width) * (transform == Transform::kBuckets ? buckets() : 1);
  }
  size_t cells() const { return pooling == Pooling::kNone ? static_cast<size_t>(*length) : 1; }
  // Whether it needs numbers that have yet to be taken from the data.
  bool lacks_moments() const { return transform == Transform::kStandardize && mean.empty(); }
  bool lacks_boundaries() const { return quantiles && boundaries.empty(); }

  std::string name;
  std::optional<std::string> column;
  std::optional<std::string> separator;
  std::vector<std::string> missing;
  TimePart time = TimePart::kNone;
  std::vector<double> boundaries;
  std::optional<int64_t> quantiles;

  int64_t width = 1;
  Transform transform = Transform::kDefault;
  double scale = 1;
  std::vector<double> mean;
  std::vector<double> deviation;

  config::Names cross;
  Pooling pooling = Pooling::kSum;
  std::optional<int64_t> length;
  Keep keep = Keep::kLast;
  std::optional<std::string> weights;
  std::optional<std::string> weight_separator;
  bool hash = true;
  std::optional<int64_t> hash_size;
};

}  // namespace flotilla::data
