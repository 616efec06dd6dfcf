#include "tensor/layout.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/hash.h"

namespace flotilla {

void Initializer::fill(uint64_t seed, uint64_t id, std::span<float> values) const {
  const uint64_t stream = draw(seed, id);
  const auto uniform = [&](uint64_t counter) { return unit_interval(draw(stream, counter)); };
  for (size_t i = 0; i < values.size(); ++i) {
    double unit = 1;
    if (type == Type::kUniform) unit = 2 * uniform(i) - 1;
    if (type == Type::kNormal) {
      unit = std::sqrt(-2 * std::log(1 - uniform(2 * i))) *
             std::cos(2 * std::numbers::pi * uniform(2 * i + 1));
    }
    values[i] = static_cast<float>(scale * unit);
  }
}

size_t Parameter::size() const {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

size_t Layout::add_dense(std::string name, std::vector<size_t> shape, Initializer initializer) {
  constexpr size_t kLine = 16;
  parameters.push_back({std::move(name), std::move(shape), initializer, false, 0, dense_size});
  dense_size += (parameters.back().size() + kLine - 1) / kLine * kLine;
  return parameters.size() - 1;
}

size_t Layout::add_sparse(std::string name, size_t table, size_t width, Initializer initializer) {
  tables[table].parameters.push_back(parameters.size());
  parameters.push_back({std::move(name), {width}, initializer, true, table, tables[table].width});
  tables[table].width += width;
  return parameters.size() - 1;
}

size_t Layout::widest_row() const {
  size_t widest = 0;
  for (const TableLayout& table : tables) widest = std::max(widest, table.width);
  return widest;
}

}  // namespace flotilla
