#include "table/dense_store.h"

#include <algorithm>
#include <utility>

namespace flotilla::table {

DenseStore::DenseStore(const Layout& layout, std::vector<Block> blocks,
                       std::span<const size_t> state_sizes, uint64_t seed,
                       const backend::HostDevice& device)
    : blocks_(std::move(blocks)) {
  for (const Block& block : blocks_) {
    starts_.push_back(starts_.back() + block.size);
    state_starts_.push_back(state_starts_.back() + block.size * state_sizes[block.parameter]);
  }
  state_.reset_to_zeros(state_starts_.back());
  live_->weights.reset(size());
  for (size_t b = 0; b < blocks_.size(); ++b) {
    const Parameter& parameter = layout.parameters[blocks_[b].parameter];
    device.initialize(parameter.initializer, parameter.seed(seed), blocks_[b].offset, weights(b));
  }
}

std::optional<size_t> DenseStore::find(size_t parameter, size_t offset) const {
  const auto place = [](const Block& block) { return std::pair(block.parameter, block.offset); };
  const auto found = std::ranges::lower_bound(blocks_, std::pair(parameter, offset), {}, place);
  if (found == blocks_.end() || place(*found) != std::pair(parameter, offset)) return std::nullopt;
  return static_cast<size_t>(found - blocks_.begin());
}

void DenseStore::begin_step() {
  before_step_ = live_.get();
  if (live_->loans.are_back()) return;
  const auto free =
      std::ranges::find_if(copies_, [](auto& copy) { return copy->loans.are_back(); });
  live_ = free != copies_.end() ? *free : copies_.emplace_back(std::make_shared<Copy>());
  live_->weights.reset(size());
}

}  // namespace flotilla::table
