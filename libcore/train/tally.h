#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <utility>

#include "schemas/control_generated.h"
#include "table/store.h"

namespace flotilla::train {

// A node's running totals. Its work adds to them, and its heartbeats read them.
class Tally {
 public:
  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change(progress_);
  }

  wire::ProgressT read() const {
    const std::lock_guard lock(mutex_);
    return progress_;
  }

  // Of the shards that the node holds.
  void set_tables(const table::Store& store, const table::ShardSet& shards);
  std::vector<std::unique_ptr<wire::TableStatusT>> tables() const;
  std::string spill_trouble() const;

  // A sample of the logits between two heartbeats, for the curve of AUC.
  bool wants_scores() const { return wants_scores_; }
  void add_scores(ConstMatrix logits, ConstMatrix labels);
  void move_scores_to(wire::BeatT& beat);

 private:
  static constexpr size_t kMostScores = 1024;

  mutable std::mutex mutex_;
  wire::ProgressT progress_;
  std::vector<table::TableFigures> tables_;
  std::string spill_trouble_;
  std::array<std::pair<float, bool>, kMostScores> scores_{};  // With whether each is a positive's.
  size_t score_count_ = 0;
  std::atomic<bool> wants_scores_{true};
};

// Throws if more rows were bad than `limit` allows.
void check_bad_rows(uint64_t count, uint64_t limit, const std::string& last);

}  // namespace flotilla::train
