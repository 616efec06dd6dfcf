#pragma once

#include <deque>

#include "train/exchange.h"

namespace flotilla::train {

// Geo-SGD. A lane takes a window of batches, pulls all that they touch with its optimizers' state,
// trains them on a store of its own, and pushes what has changed.
//
// Nothing lasts from one window to the next. So a lane can move or be done again like any other,
// and a worker never holds more of a table than a window touches.
class Geo final : public Exchange {
 public:
  Geo(const Workplace& workplace, const Pass& pass);

  bool holds_batches() const override { return !window_.empty(); }
  std::unique_ptr<Batch> take(Feeder& feeder) override;
  void pull(Ticket& ticket, const Batch& batch, const ps::Client::Pull& pull) override;
  const float* receive(Ticket& /*ticket*/) override { return nullptr; }
  void push(Ticket& ticket, const Batch& batch, const ps::Client::Push& push) override;
  void rest() override;

 private:
  // Whole rows and blocks, on their way in or out.
  struct Wholes {
    Buffer<float> rows;
    Buffer<float> dense;
    Ticket ticket;
  };

  template <class Visit>
  void for_rows(const ps::KeyPlan& keys, float* wholes, const Visit& visit);
  void open_window(const Batch& first);
  void close_window();

  const Pass& pass_;
  table::Store store_;
  Layout whole_layout_;
  std::deque<std::unique_ptr<Batch>> window_;  // Those that the crew has yet to take.
  ps::Part part_;                              // Those that it has trained.
  uint64_t pushed_step_ = 0;
  std::vector<uint64_t> stats_;
  ps::Client::Progress progress_;

  // A window's push is still on its way while the next is pulled, so the two take turns.
  std::array<Wholes, 2> wholes_;
  std::deque<ps::KeyPlan> keys_;
  size_t turn_ = 0;
  std::vector<float*> found_;
  Buffer<float> d_rows_;
  Buffer<float> d_dense_;
};

}  // namespace flotilla::train
