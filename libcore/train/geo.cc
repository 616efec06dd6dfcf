#include "train/geo.h"

#include <algorithm>
#include <functional>

namespace flotilla::train {
namespace {

// Turns the weights and state as they were pulled into the weights' change and the new state.
void take_change(std::span<const float> weights, std::span<const float> state, float* whole) {
  std::transform(weights.begin(), weights.end(), whole, whole, std::minus<>());
  std::ranges::copy(state, whole + weights.size());
}

}  // namespace

Geo::Geo(const Workplace& workplace, const Pass& pass)
    : Exchange(workplace),
      pass_(pass),
      store_(work.layout, {.optimizers = work.program.optimizers()}, backend::cpu_device()),
      whole_layout_(work.layout),
      part_{.batches = 0},
      d_dense_(store_.dense().size() + 1) {
  for (size_t t = 0; t < whole_layout_.tables.size(); ++t)
    whole_layout_.tables[t].width = store_.row_width(t, true);
  for (Wholes& each : wholes_) {
    each.dense.reset(store_.dense().whole_size() + 1);
    keys_.emplace_back(whole_layout_, work.client->shards());
  }
}

std::unique_ptr<Batch> Geo::take(Feeder& feeder) {
  if (window_.empty()) {
    const auto steps = static_cast<uint64_t>(work.exchange.geo_steps);
    do {
      window_.push_back(feeder.take());
    } while ((window_.back()->step + 1) % steps != 0 && window_.back()->step + 1 < pass_.steps);
  }
  std::unique_ptr<Batch> batch = std::move(window_.front());
  window_.pop_front();
  return batch;
}

// Calls `visit(table, its row in the store, its whole in the array)` for each id.
template <class Visit>
void Geo::for_rows(const ps::KeyPlan& keys, float* wholes, const Visit& visit) {
  const std::span<const uint32_t> counts = keys.all_keys().counts;
  float* whole = wholes + keys.rows_start(0);
  float** row = found_.data();
  for (size_t bin = 0; bin < counts.size(); ++bin) {
    const size_t table = bin % whole_layout_.tables.size();
    for (uint32_t i = 0; i < counts[bin]; ++i, whole += store_.row_width(table, true))
      visit(table, *row++, whole);
  }
}

void Geo::open_window(const Batch& first) {
  turn_ = 1 - turn_;
  Wholes& own = wholes_[turn_];
  ps::KeyPlan& keys = keys_[turn_];
  std::vector<table::Keys> sources{first.keys->all_keys()};
  for (const auto& batch : window_) sources.push_back(batch->keys->all_keys());
  keys.unite(sources);
  own.rows.reset(keys.row_floats());
  work.client->pull(own.ticket, keys,
                    {first.step, true, own.rows.data(), own.dense.data(), first.lane, true});
  work.client->wait(own.ticket);
  rest();
  progress_ = work.client->progress();

  store_.drop_rows();
  found_.resize(keys.all_keys().ids.size());
  store_.read_rows(keys.all_keys(), table::Store::Unknown::kCreateBlank, nullptr, found_.data(), 0);
  for_rows(keys, own.rows.data(), [&](size_t table, float* row, const float* whole) {
    std::copy_n(whole, store_.row_width(table, true), row);
  });
  table::DenseStore& dense = store_.dense();
  for (size_t b = 0; b < dense.blocks().size(); ++b) {
    const float* whole = own.dense.data() + dense.whole_start(b);
    std::copy_n(whole, dense.weights(b).size(), dense.weights(b).data());
    std::copy_n(whole + dense.weights(b).size(), dense.state(b).size(), dense.state(b).data());
  }
  store_.set_updates(first.step);
  part_ = {first.lane, first.step, 0};
  stats_.clear();
}

void Geo::pull(Ticket& /*ticket*/, const Batch& batch, const ps::Client::Pull& pull) {
  if (part_.batches == 0) open_window(batch);
  store_.read_rows(batch.keys->all_keys(), table::Store::Unknown::kZeros,
                   pull.rows + batch.keys->rows_start(0));
  table::DenseStore& dense = store_.dense();
  for (size_t b = 0; b < dense.blocks().size(); ++b)
    std::ranges::copy(dense.weights(b), pull.dense + dense.blocks()[b].start(work.layout));
}

// The schedule stands where it would if this lane's batches had reached the pservers at once.
void Geo::push(Ticket& /*ticket*/, const Batch& batch, const ps::Client::Push& push) {
  const size_t first = batch.keys->rows_start(0);
  d_rows_.reset(batch.keys->row_floats() - first);
  std::copy_n(push.rows + first, d_rows_.size(), d_rows_.data());
  const table::DenseStore& dense = store_.dense();
  for (size_t b = 0; b < dense.blocks().size(); ++b) {
    const table::Block& block = dense.blocks()[b];
    std::copy_n(push.dense + block.start(work.layout), block.size,
                d_dense_.data() + dense.start(b));
  }
  const table::LaneGradient gradient{0, batch.keys->all_keys(), d_rows_.data(), d_dense_.data()};
  if (!store_.stage({&gradient, 1})) refuse_diverged("gradient", batch.step);
  store_.commit(static_cast<double>(batch.account.examples),
                {(progress_.batches + part_.batches) / work.lanes,
                 progress_.examples + part_.account.examples, work.horizon});
  ++part_.batches;
  part_.account += batch.account;
  data::add_words(push.stats, stats_);
  if (window_.empty()) close_window();
}

void Geo::close_window() {
  Wholes& own = wholes_[turn_];
  for_rows(keys_[turn_], own.rows.data(), [&](size_t table, const float* row, float* whole) {
    const float* state = row + store_.row_width(table, false);
    take_change({row, state}, {state, row + store_.row_width(table, true)}, whole);
  });
  table::DenseStore& dense = store_.dense();
  for (size_t b = 0; b < dense.blocks().size(); ++b)
    take_change(dense.weights(b), dense.state(b), own.dense.data() + dense.whole_start(b));
  work.client->push(own.ticket, keys_[turn_],
                    {.step = part_.step,
                     .lane = part_.lane,
                     .rows = own.rows.data(),
                     .dense = own.dense.data(),
                     .dense_lanes = 1,
                     .stats = stats_,
                     .parts = {&part_, 1},
                     .whole = true});
  pushed_step_ = part_.step + std::exchange(part_.batches, 0) - 1;
}

void Geo::rest() {
  for (Wholes& each : wholes_) {
    if (!work.client->wait(each.ticket)) refuse_diverged("change of the weights", pushed_step_);
  }
}

}  // namespace flotilla::train
