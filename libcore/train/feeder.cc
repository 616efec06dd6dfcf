#include "train/feeder.h"

#include <algorithm>
#include <utility>

#include "base/host.h"

namespace flotilla::train {
namespace {

constexpr uint64_t kLeastStepsAhead = 4;
constexpr uint64_t kMostStepsAhead = 16;
constexpr uint64_t kLeastTurnRows = 2048;  // A turn starts with a seek.

uint64_t turn_steps(const data::Order& order) {
  const uint64_t window_rows = order.steps_per_window() * order.batch_size();
  return order.steps_per_window() * std::max<uint64_t>(1, kLeastTurnRows / window_rows);
}

}  // namespace

Feeder::Feeder(const Workplace& work, const Pass& pass, Options options)
    : pass_(pass),
      options_(std::move(options)),
      pulse_(work.pulse),
      client_(work.client),
      turn_steps_(turn_steps(pass.order)) {
  const uint64_t window = options_.window;
  uint64_t least = UINT64_MAX;
  for (const size_t lane : options_.lanes) least = std::min(least, pass.from[lane]);
  for (const size_t lane : options_.lanes) {
    origins_.push_back((options_.laggards_first ? least : pass.from[lane]) / window * window);
    const auto places_to = [&](uint64_t step) {
      return (step - origins_.back() + window - 1) / window * window * batches_per_step();
    };
    end_ = std::max(end_, places_to(pass.steps));
    if (pass.furthest[lane] > pass.from[lane])
      unsettled_end_ = std::max(unsettled_end_, places_to(pass.furthest[lane]));
  }
  next_ = skip_missed(0);
  // A short pass gets no more readers and batches than it can use.
  options_.readers = std::clamp<uint64_t>(
      pass.order.streams() ? 1 : (pass.steps - pass.first_step) / turn_steps_, 1, options_.readers);
  // To work side by side, readers need room for much of a turn.
  const uint64_t ahead =
      options_.readers == 1 ? kLeastStepsAhead : std::min(turn_steps_, kMostStepsAhead);
  const size_t batches = options_.held + ahead * batches_per_step();
  for (size_t number = 0; number < options_.readers; ++number) {
    Reader& reader = readers_.emplace_back(batches);
    for (size_t i = 0; i < batches; ++i) {
      reader.empty.push(std::make_unique<Batch>(work, pass.dataset.recipe(), options_.capacity));
    }
    pulse_.beat();
  }
  for (size_t number = 0; number < options_.readers; ++number) {
    readers_[number].thread = std::thread([this, number] {
      name_thread("feeder");
      try {
        read_all(number);
      } catch (...) {
        readers_[number].error = std::current_exception();
      }
      readers_[number].full.close();
    });
  }
}

Feeder::~Feeder() {
  is_dropped_ = true;
  for (Reader& reader : readers_) {
    reader.empty.close();
    reader.full.close();
  }
  for (Reader& reader : readers_) reader.thread.join();
}

uint64_t Feeder::step_at(uint64_t place) const {
  const uint64_t window = options_.window;
  return origins_[lane_at(place)] + place / window / batches_per_step() * window + place % window;
}

uint64_t Feeder::skip_missed(uint64_t place) const {
  while (place < end_ && (step_at(place) >= pass_.steps ||
                          step_at(place) < pass_.from[options_.lanes[lane_at(place)]]))
    ++place;
  return place;
}

size_t Feeder::reader_of(uint64_t step) const {
  const uint64_t steps = pass_.order.steps_per_epoch();
  step -= pass_.first_step;
  const uint64_t turns = (steps + turn_steps_ - 1) / turn_steps_;
  return (step / steps * turns + step % steps / turn_steps_) % options_.readers;
}

void Feeder::read_all(size_t reader) {
  const data::Patience patience{pulse_, pass_.patience_seconds, &is_dropped_};
  const auto is_level = [&](size_t lane) {
    return pass_.from[lane] == pass_.from[options_.lanes[0]];
  };
  const bool in_step = options_.window == 1 && std::ranges::all_of(options_.lanes, is_level);
  const auto streams =
      data::open_lanes(pass_.dataset, pass_.order, options_.lanes, in_step, patience);
  std::vector<bool> has_ended(streams.size());
  const size_t lanes = streams.size() / batches_per_step();
  for (uint64_t place = skip_missed(0); place < end_; place = skip_missed(place + 1)) {
    const uint64_t step = step_at(place);
    if (reader_of(step) != reader) continue;
    const size_t first = lane_at(place);
    std::unique_ptr<Batch> batch = readers_[reader].empty.pop().value_or(nullptr);
    if (!batch) return;
    batch->reader = reader;
    batch->lane = options_.lanes[first];
    batch->lanes = lanes;
    batch->step = step;
    batch->account = {};
    batch->examples.size = 0;
    batch->lane_ends.clear();
    batch->endings = 0;
    batch->last_step = 0;
    for (size_t i = first; i < first + lanes; ++i) {
      batch->account +=
          streams[i]->read(step - pass_.first_step, pass_.on_bad_row, batch->examples);
      batch->lane_ends.push_back(batch->examples.size);
      if (has_ended[i] || step + 1 < streams[i]->steps().value_or(UINT64_MAX)) continue;
      has_ended[i] = true;
      ++batch->endings;
      batch->last_step = std::max(batch->last_step, *streams[i]->steps());
    }
    batch->finish(pass_.order.options().seed);
    if (client_ != nullptr) client_->expect(*batch->keys);
    pulse_.beat();
    if (!readers_[reader].full.push(std::move(batch))) return;
  }
}

bool Feeder::admits_next(uint64_t until) {
  if (next_ == end_ || next_ < unsettled_end_) return next_ < end_;
  if (options_.stops_when_dry && endings_ == options_.lanes.size()) return false;
  return step_at(next_) < until && (pass_.gate == nullptr || pass_.gate->admits(step_at(next_)));
}

std::unique_ptr<Batch> Feeder::take() {
  if (next_ == end_) return nullptr;
  Reader& reader = readers_[reader_of(step_at(next_))];
  next_ = skip_missed(next_ + 1);
  std::unique_ptr<Batch> batch = reader.full.pop().value_or(nullptr);
  if (!batch) std::rethrow_exception(reader.error);
  endings_ += batch->endings;
  return batch;
}

void Feeder::give_back(std::unique_ptr<Batch> batch) {
  Reader& reader = readers_[batch->reader];
  reader.empty.push(std::move(batch));
}

}  // namespace flotilla::train
