#pragma once

#include <memory>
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
  // A plane for each number of state, one after the other.
  std::span<float> state(size_t block) {
    return state_.span().subspan(state_starts_[block],
                                 state_starts_[block + 1] - state_starts_[block]);
  }
  // The block of a parameter that starts at `offset`, if it is here.
  std::optional<size_t> find(size_t parameter, size_t offset) const;
  // What `weights` is now stays as it is until the loan ends, even if the store does not.
  Loans::Loan lend() { return live_->loans.lend(live_); }

  // Whole blocks travel end to end, each with its state after its weights.
  size_t whole_start(size_t block) const { return starts_[block] + state_starts_[block]; }
  size_t whole_size() const { return whole_start(blocks_.size()); }

  backend::Planes planes(size_t block) {
    return {weights(block).data(), state(block).data(), blocks_[block].size};
  }
  // A step is `begin_step`, and then every block goes from `planes_before` to `planes`, on any
  // threads.
  void begin_step();
  backend::Planes planes_before(size_t block) {
    return {before_step_->weights.data() + starts_[block], state(block).data(),
            blocks_[block].size};
  }

 private:
  struct Copy {
    Buffer<float> weights;
    Loans loans;
  };

  std::vector<Block> blocks_;
  std::vector<size_t> starts_{0};
  std::vector<size_t> state_starts_{0};
  Buffer<float> state_;
  std::shared_ptr<Copy> live_ = std::make_shared<Copy>();
  std::vector<std::shared_ptr<Copy>> copies_{live_};
  Copy* before_step_ = live_.get();
};

}  // namespace flotilla::table
