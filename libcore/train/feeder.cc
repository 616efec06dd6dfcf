#include "train/feeder.h"

#include <utility>

#include "base/host.h"

namespace flotilla::train {
namespace {

constexpr size_t kStepsAhead = 4;

}  // namespace

Feeder::Feeder(const Pass& pass, std::vector<size_t> lanes, size_t held, const Layout& layout,
               const cluster::ShardMap& shards, Pulse& pulse)
    : pass_(pass),
      lanes_(std::move(lanes)),
      pulse_(pulse),
      empty_(held + kStepsAhead * lanes_.size()),
      full_(held + kStepsAhead * lanes_.size()) {
  for (size_t i = 0; i < held + kStepsAhead * lanes_.size(); ++i) {
    empty_.push(std::make_unique<Batch>(
        Batch{.examples = data::Examples(pass.options), .keys = ps::KeyPlan(layout, shards)}));
  }
  thread_ = std::thread([this] {
    name_thread("feeder");
    try {
      read_all();
    } catch (...) {
      error_ = std::current_exception();
    }
    full_.close();
  });
}

Feeder::~Feeder() {
  empty_.close();
  full_.close();
  thread_.join();
}

void Feeder::read_all() {
  data::Dataset::Cursor cursor(pass_.dataset, pass_.options);
  std::vector<data::LaneStream> streams;
  streams.reserve(lanes_.size());
  for (const size_t lane : lanes_) streams.emplace_back(pass_.order, pass_.options, lane);
  for (uint64_t step = 0; step < pass_.steps; ++step) {
    for (size_t i = 0; i < lanes_.size(); ++i) {
      std::unique_ptr<Batch> batch = empty_.pop().value_or(nullptr);
      if (!batch) return;
      batch->lane = lanes_[i];
      batch->step = step;
      data::Examples& examples = batch->examples;
      streams[i].read(step, cursor, pass_.on_bad_row, examples);
      batch->keys.build(examples.size, examples.ids.data(), examples.present.data());
      pulse_.beat();
      if (!full_.push(std::move(batch))) return;
    }
  }
}

std::unique_ptr<Batch> Feeder::take() {
  std::unique_ptr<Batch> batch = full_.pop().value_or(nullptr);
  if (!batch && error_) std::rethrow_exception(error_);
  return batch;
}

void Feeder::give_back(std::unique_ptr<Batch> batch) {
  empty_.push(std::move(batch));
}

}  // namespace flotilla::train
