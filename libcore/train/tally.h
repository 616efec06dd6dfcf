#pragma once

#include <mutex>
#include <string>

#include "schemas/control_generated.h"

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

 private:
  mutable std::mutex mutex_;
  wire::ProgressT progress_;
};

// Throws if more rows were bad than `limit` allows.
void check_bad_rows(uint64_t count, uint64_t limit, const std::string& last);

}  // namespace flotilla::train
