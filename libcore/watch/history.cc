#include "watch/history.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/host.h"

namespace flotilla::watch {
namespace {

constexpr size_t kMostPoints = 600;
constexpr size_t kMostEntries = 200;
constexpr std::string_view kTrainPrefix = "train/";

template <class Entry>
void keep_recent(std::deque<Entry>& entries, Entry entry) {
  entries.push_back(std::move(entry));
  if (entries.size() > kMostEntries) entries.pop_front();
}

}  // namespace

// A job that has gone back takes its curve with it.
void History::Curve::add(uint64_t step, double value) {
  if (std::erase_if(points, [&](const Point& point) { return point.step >= step; }) > 0)
    in_last = 0;
  if (in_last % stride != 0 && !points.empty()) {
    Point& last = points.back();
    last = {step, last.value + (value - last.value) / static_cast<double>(++in_last)};
    return;
  }
  if (points.size() == kMostPoints) {
    for (size_t i = 0; i < kMostPoints / 2; ++i)
      points[i] = {points[2 * i + 1].step, (points[2 * i].value + points[2 * i + 1].value) / 2};
    points.resize(kMostPoints / 2);
    stride *= 2;
  }
  points.push_back({step, value});
  in_last = 1;
}

Recorder::Recorder(Path folder, History first)
    : folder_(std::move(folder)), history_(std::move(first)) {
  history_.started_at = history_.advanced_at = wall_seconds();
  try {
    for (const Scalar& scalar : EventFile::read_all(folder_)) {
      if (scalar.tag.starts_with(kTrainPrefix))
        history_.curves[scalar.tag.substr(kTrainPrefix.size())].add(scalar.step, scalar.value);
    }
  } catch (const Error& error) {
    log::warning("{}, so the curves start afresh", error.what());
  }
}

void Recorder::observe(const wire::StatusT& status) {
  if (std::exchange(examples_, status.examples) != status.examples)
    history_.advanced_at = wall_seconds();
  if (!status.slowest.empty()) history_.slowest = status.slowest;
  if (status.steps == 0 && status.step == 0) return;
  if (status.recoveries > recoveries_.value_or(UINT64_MAX))
    keep_recent(history_.recoveries, {wall_seconds(), status.step});
  recoveries_ = status.recoveries;
}

void Recorder::write(const std::string& tag, uint64_t step, double value, bool is_result) {
  if (has_failed_) return;
  try {
    if (!events_ || events_->is_full()) events_.emplace(folder_);
    events_->add({tag, static_cast<float>(value), step, wall_seconds()}, is_result);
  } catch (const Error& error) {
    has_failed_ = true;
    log::warning("{}; TensorBoard gets no more of this run", error.what());
  }
}

void Recorder::add_figure(const std::string& name, uint64_t step, double value) {
  if (!std::isfinite(value)) return;
  history_.curves[name].add(step, value);
  write(std::string(kTrainPrefix) + name, step, value, false);
}

void Recorder::add_result(const std::string& name, uint64_t step, double value) {
  history_.results[name] = value;
  write("eval/" + name, step, value, true);
}

void Recorder::add_checkpoint(uint64_t step, uint64_t bytes) {
  keep_recent(history_.checkpoints, {wall_seconds(), step, bytes});
}

void Recorder::add_line(log::Level level, std::string text) {
  keep_recent(history_.lines, {wall_seconds(), level, std::move(text)});
}

}  // namespace flotilla::watch
