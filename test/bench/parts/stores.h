// The store on which tables are measured.
#pragma once

#include <numeric>

#include "base/file.h"
#include "parts.h"
#include "table/store.h"
#include "timing.h"

namespace flotilla::bench {

inline Layout make_layout(size_t dense_floats) {
  const Initializer random{Initializer::Type::kUniform, 0.01};
  Layout layout{.tables = {{.name = "table", .columns = {0}}}, .sparse_columns = 1};
  layout.add_sparse("vectors", 0, kWidth, random);
  layout.add_dense("weights", {dense_floats}, random);
  return layout;
}

// On all cores, as a pserver that has its host to itself.
inline table::Store make_store(const Layout& layout, optim::Rule rule) {
  return {layout,
          {.optimizers = {{.rule = rule}, {.rule = rule}}, .threads = usable_cores().size()},
          backend::cpu_device()};
}

// Creates the rows of the ids from 0 up, as pulls do, and calls `after(rows, seconds)` after each.
template <class After>
void fill(table::Store& store, size_t rows, const After& after) {
  std::vector<uint64_t> ids(kKeys);
  std::vector<float> weights(kKeys * kWidth);
  const uint32_t count = kKeys;
  for (size_t first = 0; first < rows; first += kKeys) {
    std::iota(ids.begin(), ids.end(), first);
    after(first + kKeys, seconds_of([&] {
            store.read_rows({{&count, 1}, ids}, table::Store::Unknown::kCreate, weights.data());
          }));
  }
}

// Unlike getrusage's, this peak does not start from that of the parent process.
inline double peak_resident_bytes() {
  const std::string status = read_file("/proc/self/status", 1 << 16);
  return 1024 * std::stod(status.substr(status.find("VmHWM:") + 6));
}

}  // namespace flotilla::bench
