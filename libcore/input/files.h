// Which files a job's paths stand for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "input/options.h"
#include "input/patience.h"

namespace flotilla::input {

inline constexpr const char* kStandardInput = "-";

struct FileInfo {
  enum class Kind {
    kDisk,
    kPipe,     // It can be read once.
    kObject,   // In S3.
    kForeign,  // At another URL, which only `data.pipe_command` can read.
  };

  // A hash of a little of it, by which hosts and later runs know it.
  uint64_t sample() const;
  // The same, but it tells apart the pipes that hosts have at one path.
  uint64_t local_sample() const;
  bool operator==(const FileInfo&) const = default;

  std::string path;
  Kind kind = Kind::kDisk;
  uint64_t bytes = 0;
  int64_t modified = 0;  // In nanoseconds since 1970.
};

// The files of paths, folders and globs, each sorted by name. `key` names the option in errors.
std::vector<FileInfo> find_files(const std::vector<std::string>& patterns, const std::string& key,
                                 const Options& options, const Patience& patience);

// The same for one, of which there may be none.
std::vector<FileInfo> list_files(const std::string& pattern, const std::string& key,
                                 const Options& options, const Patience& patience);

// Throws InputError unless the file is as it was found.
void check_unchanged(const FileInfo& file, const Options& options, const Patience& patience);
[[noreturn]] void refuse_changed(const FileInfo& file, const Options& options);

}  // namespace flotilla::input
