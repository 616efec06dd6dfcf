#pragma once

#include <span>
#include <vector>

#include "table/store.h"

namespace flotilla::table {

// The weights that a store gives to a model: its own, or their averages where the job asks for
// those.
class Exports {
 public:
  explicit Exports(Store& store);

  // A sparse parameter's part of a row.
  void read_row(size_t parameter, const float* row, std::span<float> out) const;
  // It lasts until the next call.
  std::span<const float> block(size_t number);

 private:
  Store& store_;
  std::vector<std::optional<optim::Windows>> windows_;  // For each parameter.
  std::vector<float> averaged_;
};

}  // namespace flotilla::table
