#pragma once

#include <functional>
#include <memory>
#include <string>

#include "checkpoint/checkpoint_folder.h"

namespace flotilla::checkpoint {

// Writes one part of a checkpoint on a thread of its own. It never throws: once the disk has
// failed, it reports that and takes pieces only to drop them.
class PartWriter {
 public:
  // The callbacks run on any thread, and never after the writer has gone.
  struct Options {
    Path path;
    uint64_t most_queued_bytes = 0;
    double patience_seconds = 0;  // For a disk that holds `add` up.
    std::function<void(uint64_t bytes)> on_written;
    std::function<void(const PartFile& part, const std::string& error)> on_end;
    std::shared_ptr<const Storage> storage = local_storage();
  };

  explicit PartWriter(Options options);
  PartWriter(const PartWriter&) = delete;
  PartWriter& operator=(const PartWriter&) = delete;
  // It does not wait for the disk.
  ~PartWriter();

  // Whether the disk is about to run out of work.
  bool wants_more() const;
  // Waits while too much is queued.
  void add(std::span<const std::byte> piece);
  // There are no more pieces.
  void finish();
  // Ends it with this error.
  void abandon(const std::string& why);

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace flotilla::checkpoint
