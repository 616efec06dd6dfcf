#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/file.h"
#include "base/pulse.h"
#include "base/queue.h"
#include "train/watch_options.h"

namespace flotilla::train {

// A worker's dump files, and the thread that turns numbers into their lines. docs/trainer.md has
// the format. Any thread may call it.
class Dumper {
 public:
  // The cells of `data.id` and `data.content`.
  struct Tag {
    std::string id;
    std::string content;
  };
  // What one batch adds.
  struct Entry {
    uint64_t step = 0;
    std::vector<Tag> tags;                       // Of the rows that were chosen.
    std::vector<std::vector<float>> fields;      // For each, row after row.
    std::vector<std::vector<float>> parameters;  // Empty but for lane 0.
  };

  // Unless it `goes_on` with a job, it empties its files.
  Dumper(const WatchOptions& options, size_t rank, size_t ranks, bool goes_on, Pulse& pulse);
  ~Dumper();

  // Both wait for the disk if they must, and throw once it has failed.
  void add(Entry entry);
  void flush() { await(0); }

 private:
  static constexpr size_t kMostWaiting = 16;

  void await(size_t most_waiting);
  std::string lines_of(const Entry& entry) const;
  void write_all();

  const WatchOptions& options_;
  Pulse& pulse_;
  std::vector<File> files_;
  Queue<Entry> entries_{SIZE_MAX};
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t waiting_ = 0;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace flotilla::train
