#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "graph/op.h"

namespace flotilla::train {

// Where a worker's training threads spend their time. Any thread may call it.
class Profiler {
 public:
  // What a span of time is spent on: a phase, or else what `op` returns.
  enum Label : size_t { kRead, kPull, kCompute, kPush, kWait, kLoss, kFirstOp };
  static size_t op(size_t node, bool is_backward) {
    return kFirstOp + 2 * node + (is_backward ? 1 : 0);
  }

  // Records the time until it goes, unless the profiler is null.
  class Span {
   public:
    Span(Profiler* profiler, size_t thread, size_t label);
    Span(const Span&) = delete;
    ~Span();

   private:
    Profiler* profiler_;
    size_t thread_;
    size_t label_;
    double start_;
  };

  Profiler(const std::vector<graph::Node>& nodes, bool logs, std::optional<Path> trace);

  void record(size_t thread, size_t label, double start, double end);
  // It logs every ten seconds.
  void count_batch(size_t examples);
  // Logs what is new, and writes the trace.
  void flush();

 private:
  struct Event {
    size_t thread;
    size_t label;
    double start;
    double end;
  };

  void report();
  void write_trace();

  const bool logs_;
  const std::optional<Path> trace_;
  const double began_at_;
  std::vector<std::string> names_;

  std::mutex mutex_;
  double reported_at_;
  std::vector<double> seconds_;  // For each label. These three are since the last report.
  uint64_t batches_ = 0;
  uint64_t examples_ = 0;
  std::vector<Event> events_;
  size_t written_ = 0;
};

}  // namespace flotilla::train
