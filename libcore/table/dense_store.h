#pragma once

#include <deque>
#include <span>
#include <vector>

#include "backend/device.h"
#include "base/loans.h"
#include "table/shards.h"
#include "tensor/buffer.h"

namespace flotilla::table {

// Dense blocks, end to end, with their optimizers' state.
//
// The weights can be lent, to be sent from where they lie. If they are still on loan when a step
// comes, its result goes to another copy.
class DenseStore {
 public:
  // `state_sizes` is for each parameter.
  DenseStore(const Layout& layout, std::vector<Block> blocks, std::span<const size_t> state_sizes,
             uint64_t seed, const backend::HostDevice& device);

  const std::vector<Block>& blocks() const { return blocks_; }
  // Where a block is among the weights, and in a gradient.
  size_t start(size_t block) const { return starts_[block]; }
  size_t size() const { return starts_.back(); }
  std::span<float> weights() { return live_->weights.span(); }
  std::span<float> weights(size_t block) {
    return weights().subspan(starts_[block], blocks_[block].size);
  }
  // What `weights` is now stays as it is until the loan ends.
  Loans::Loan lend() { return live_->loans.lend(); }

  // A step is `begin_step`, and then the `update` of every block, on any threads.
  void begin_step();
  backend::DenseUpdate update(size_t block, const optim::Update& update, const float* gradient);

 private:
  struct Copy {
    Buffer<float> weights;
    Loans loans;
  };

  std::vector<Block> blocks_;
  std::vector<size_t> starts_{0};
  std::vector<size_t> state_starts_{0};
  Buffer<float> state_;
  std::deque<Copy> copies_;
  Copy* live_ = &copies_.emplace_back();
  Copy* before_step_ = live_;
};

}  // namespace flotilla::table
