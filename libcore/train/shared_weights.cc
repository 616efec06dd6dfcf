#include "train/shared_weights.h"

#include <algorithm>

namespace flotilla::train {

SharedWeights::SharedWeights(const Workplace& work)
    : work_(work), no_keys_(work.layout, work.client->shards()) {
  no_keys_.build(0, nullptr, nullptr);
  no_rows_.reset(no_keys_.row_floats());
}

SharedWeights::View SharedWeights::view() {
  const std::lock_guard lock(mutex_);
  return {live_->weights.data(), live_->loans.lend()};
}

void SharedWeights::refresh(ps::Client& client) {
  std::unique_lock lock(mutex_);
  const auto spare = std::ranges::find_if(
      copies_, [&](Copy& each) { return &each != live_ && each.loans.are_back(); });
  Copy& copy = spare != copies_.end() ? *spare : copies_.emplace_back();
  const Loans::Loan in_use = copy.loans.lend();
  copy.number = ++pulls_;
  lock.unlock();
  if (copy.weights.size() == 0) copy.weights.reset_to_zeros(work_.layout.dense_size + 1);
  client.pull(copy.ticket, no_keys_, {.rows = no_rows_.data(), .dense = copy.weights.data()});
  client.wait(copy.ticket);
  lock.lock();
  if (live_ == nullptr || live_->number < copy.number) live_ = &copy;
}

}  // namespace flotilla::train
