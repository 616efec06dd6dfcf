// A layout and stores for the tests of tables, files and protocols.
#pragma once

#include <memory>
#include <vector>

#include "table/store.h"

namespace flotilla::testing {

inline constexpr size_t kRowWidth = 4;

// One table whose rows hold two parameters, and `dense` weights.
inline Layout small_layout(size_t dense) {
  const Initializer random{Initializer::Type::kUniform, 1};
  Layout layout{.tables = {{.name = "t", .columns = {0}}}, .sparse_columns = 1};
  layout.add_sparse("vectors.t", 0, kRowWidth - 1, random);
  layout.add_sparse("linear.t", 0, 1, random);
  layout.add_dense("top.weight", {dense}, random);
  return layout;
}

inline std::unique_ptr<table::Store> small_store(const Layout& layout,
                                                 const optim::Optimizer& optimizer,
                                                 table::Store::Options options = {}) {
  options.optimizers.assign(layout.parameters.size(), optimizer);
  return std::make_unique<table::Store>(layout, options, backend::cpu_device());
}

// It is created if there is none.
inline float* row_of(table::Store& store, size_t table, uint64_t id) {
  float* found = nullptr;
  store.edit_rows(table, {&id, 1}, table::Store::Unknown::kCreateAlways,
                  [&](size_t /*position*/, float* row, table::Mark& /*mark*/) { found = row; });
  return found;
}

// The dense weights, and then the rows of `ids`, with zeros for one that is not there.
inline std::vector<float> weights_of(table::Store& store, const std::vector<uint64_t>& ids) {
  std::vector<float> weights(store.dense().size() + ids.size() * kRowWidth);
  std::ranges::copy(store.dense().weights(), weights.begin());
  const auto count = static_cast<uint32_t>(ids.size());
  store.read_rows({{&count, 1}, ids}, table::Store::Unknown::kZeros,
                  weights.data() + store.dense().size());
  return weights;
}

}  // namespace flotilla::testing
