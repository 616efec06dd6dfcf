#include "table/exports.h"

#include <algorithm>

namespace flotilla::table {

Exports::Exports(Store& store) : store_(store), windows_(store.layout().parameters.size()) {
  const std::vector<optim::Optimizer>& optimizers = store.program().optimizers();
  for (size_t p = 0; p < optimizers.size(); ++p) {
    if (!optimizers[p].averages()) continue;
    if (p > 0 && optimizers[p - 1].average == optimizers[p].average) windows_[p] = windows_[p - 1];
    if (!windows_[p]) windows_[p].emplace().seek(optimizers[p].average, store.ticks());
  }
}

void Exports::read_row(size_t parameter, const float* row, std::span<float> out) const {
  const float* weights = row + store_.layout().parameters[parameter].offset;
  if (!windows_[parameter]) {
    std::copy_n(weights, out.size(), out.data());
    return;
  }
  const size_t planes = store_.program().optimizers()[parameter].state_size();
  const Run* first = &store_.state_runs(parameter)[planes - optim::kAveragingPlanes];
  windows_[parameter]->average(weights, row + first->offset, first[1].offset - first->offset, out);
}

std::span<const float> Exports::block(size_t number) {
  DenseStore& dense = store_.dense();
  const Block& block = dense.blocks()[number];
  if (!windows_[block.parameter]) return dense.weights(number);
  averaged_.resize(block.size);
  windows_[block.parameter]->average(
      dense.weights(number).data(),
      dense.state(number).last(optim::kAveragingPlanes * block.size).data(), block.size, averaged_);
  return averaged_;
}

}  // namespace flotilla::table
