#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "schemas/control_generated.h"
#include "watch/event_file.h"

namespace flotilla::watch {

// What has happened in a run, in bounded memory. Times are in seconds since 1970.
struct History {
  struct Point {
    uint64_t step = 0;
    double value = 0;
  };
  // Neighbours are averaged as it grows.
  struct Curve {
    void add(uint64_t step, double value);

    std::vector<Point> points;
    size_t stride = 1;  // The values that make a point.
    size_t in_last = 0;
  };
  struct Mark {
    double time = 0;  // 0 if it was before this scheduler's.
    uint64_t step = 0;
    uint64_t bytes = 0;  // Of a checkpoint.
  };
  struct Line {
    double time = 0;
    log::Level level = log::Level::kInfo;
    std::string text;
  };

  std::string output;
  std::vector<std::pair<std::string, std::string>> facts;  // About the job, for people.
  double checkpoint_interval = 0;
  double started_at = 0;
  double advanced_at = 0;
  std::string slowest;  // When it last trained.
  std::map<std::string, Curve> curves;
  std::map<std::string, double> results;  // Of the evaluation.
  std::deque<Mark> checkpoints;
  std::deque<Mark> recoveries;
  std::deque<Line> lines;
};

// Keeps a history, and its figures in event files, from which it takes up an earlier scheduler's
// curves. It never throws: a job does not depend on being watched.
class Recorder {
 public:
  Recorder(Path folder, History first);

  const History& history() const { return history_; }
  void observe(const wire::StatusT& status);
  void add_figure(const std::string& name, uint64_t step, double value);
  void add_result(const std::string& name, uint64_t step, double value);
  void add_checkpoint(uint64_t step, uint64_t bytes);
  void add_line(log::Level level, std::string text);
  void add_fact(std::string name, std::string text) {
    history_.facts.emplace_back(std::move(name), std::move(text));
  }

 private:
  void write(const std::string& tag, uint64_t step, double value, bool is_result);

  const Path folder_;
  History history_;
  std::optional<EventFile> events_;
  bool has_failed_ = false;
  uint64_t examples_ = 0;
  std::optional<uint64_t> recoveries_;
};

}  // namespace flotilla::watch
