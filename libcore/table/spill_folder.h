#pragma once

#include <optional>

#include "base/file.h"

namespace flotilla::table {

// A process's own folder in `cluster.spill_dir`. A lock beside it tells it from one whose process
// has died, which the next to start removes.
class SpillFolder {
 public:
  explicit SpillFolder(const Path& parent);
  SpillFolder(const SpillFolder&) = delete;
  SpillFolder& operator=(const SpillFolder&) = delete;
  ~SpillFolder();

  const Path& path() const { return path_; }
  uint64_t free_bytes() const;

 private:
  Path path_;
  std::optional<File> lock_;
};

}  // namespace flotilla::table
