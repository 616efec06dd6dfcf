// The numbers that features take from the data: means and deviations, quantiles, and the time at
// which a holdout starts. They are written into the options, and so are stored with the model.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/reader.h"

namespace flotilla::data {

bool needs_fit(const DataOptions& options);

// The rows of the training files whose lots are the lowest. It is the same sample however the files
// were shared out, and all the rows if they are few.
class Sample {
 public:
  explicit Sample(const DataOptions& options);

  // `recipe` is of these options, for training. Bad rows are left out.
  void add_file(const Recipe& recipe, const input::FileInfo& file, size_t number,
                const Patience& patience);
  // The `lots` and `values` of another.
  void add(std::span<const uint64_t> lots, std::span<const double> values);

  // Keeps only what belongs to it.
  void trim();
  const std::vector<uint64_t>& lots() const { return lots_; }
  const std::vector<double>& values() const { return values_; }

  // The options with what they lacked.
  DataOptions fit(DataOptions options);

 private:
  std::vector<double> column(size_t first, size_t count, double before) const;

  size_t width_ = 0;
  bool has_time_;
  size_t capacity_;
  uint64_t most_lot_ = UINT64_MAX;
  std::vector<uint64_t> lots_;
  std::vector<double> values_;
};

// What was fitted, as YAML.
std::string fit_text(const DataOptions& fitted);
// The options with what they lack taken from that, where it has the same feature.
DataOptions with_fit(DataOptions options, const std::string& text);

}  // namespace flotilla::data
