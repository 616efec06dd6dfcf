#include "train/profiler.h"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"

namespace flotilla::train {
namespace {

constexpr double kReportSeconds = 10;
constexpr size_t kMostEvents = 200'000;

}  // namespace

Profiler::Span::Span(Profiler* profiler, size_t thread, size_t label)
    : profiler_(profiler),
      thread_(thread),
      label_(label),
      start_(profiler != nullptr ? monotonic_seconds() : 0) {}

Profiler::Span::~Span() {
  if (profiler_ != nullptr) profiler_->record(thread_, label_, start_, monotonic_seconds());
}

Profiler::Profiler(const std::vector<graph::Node>& nodes, bool logs, std::optional<Path> trace)
    : logs_(logs),
      trace_(std::move(trace)),
      began_at_(monotonic_seconds()),
      names_{"read", "pull", "compute", "push", "wait", "loss"},
      reported_at_(began_at_) {
  for (const graph::Node& node : nodes)
    names_.insert(names_.end(), {node.name + " forward", node.name + " backward"});
  seconds_.resize(names_.size());
  if (!trace_) return;
  make_folder(trace_->parent_path());
  events_.reserve(kMostEvents);
  write_trace();
}

void Profiler::record(size_t thread, size_t label, double start, double end) {
  const std::lock_guard lock(mutex_);
  seconds_[label] += end - start;
  if (trace_ && events_.size() < kMostEvents) events_.push_back({thread, label, start, end});
}

void Profiler::count_batch(size_t examples) {
  const std::lock_guard lock(mutex_);
  ++batches_;
  examples_ += examples;
  if (monotonic_seconds() > reported_at_ + kReportSeconds) report();
}

void Profiler::flush() {
  const std::lock_guard lock(mutex_);
  report();
  if (std::exchange(written_, events_.size()) == events_.size()) return;
  try {
    write_trace();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

void Profiler::report() {
  const double now = monotonic_seconds();
  const double seconds = now - std::exchange(reported_at_, now);
  if (!logs_ || batches_ == 0) return;
  const auto each = [&](size_t label) {
    return 1000 * seconds_[label] / static_cast<double>(batches_);
  };
  const double all = std::accumulate(seconds_.begin(), seconds_.begin() + kLoss, 0.0);
  std::vector<std::string> phases;
  for (size_t label = 0; label < kLoss; ++label)
    phases.push_back(fmt::format("{} {:.3f} ms ({:.0f}%)", names_[label], each(label),
                                 100 * seconds_[label] / all));
  log::info("time for each of {} batches, at {} examples/s: {}", with_commas(batches_),
            with_commas(static_cast<uint64_t>(static_cast<double>(examples_) / seconds)),
            join(phases));
  for (size_t label = op(1, false); label < names_.size(); label += 2) {
    if (seconds_[label] > 0)
      log::info("  {} {:.3f} ms, backward {:.3f} ms", names_[label], each(label), each(label + 1));
  }
  log::info("  loss {:.3f} ms", each(kLoss));
  seconds_.assign(names_.size(), 0);
  batches_ = examples_ = 0;
}

// Chrome's trace format. A layer's name holds nothing that JSON would have to escape.
void Profiler::write_trace() {
  std::string text = R"({"traceEvents": [)";
  for (const Event& event : events_) {
    fmt::format_to(
        std::back_inserter(text),
        R"({}{{"name": "{}", "cat": "{}", "ph": "X", "pid": 1, "tid": {}, "ts": {:.3f}, "dur": {:.3f}}})",
        &event == events_.data() ? "\n" : ",\n", names_[event.label],
        event.label < kLoss ? "phase" : "op", event.thread + 1, 1e6 * (event.start - began_at_),
        1e6 * (event.end - event.start));
  }
  write_file_atomically(*trace_, text + "\n]}\n");
}

}  // namespace flotilla::train
