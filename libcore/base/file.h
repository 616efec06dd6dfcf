// Files whose errors name the path. A path that is missing or forbidden is an InputError; a
// failing disk is an Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace flotilla {

using Path = std::filesystem::path;

class File {
 public:
  static File open(const Path& path);    // For reading.
  static File create(const Path& path);  // For writing; an existing file is emptied.
  static File append(const Path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  // Reads on from the last read. Returns 0 only at the end.
  size_t read_some(std::span<std::byte> into);
  void seek(uint64_t offset);
  // Fills `into`, or throws.
  void read_at(uint64_t offset, std::span<std::byte> into) const;
  void write(std::span<const std::byte> bytes);
  // Whether writes, which must then be of whole, aligned pages, skip the page cache. False if that
  // cannot be set.
  bool set_direct(bool direct);
  // Starts what has been written on its way to the disk, so that `sync` has less to wait for.
  void start_sync();
  void sync();
  // Takes a lock that lasts as long as this object. False if another process has it.
  bool try_lock();

  uint64_t size() const;
  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

 private:
  File(Path path, int flags, const char* action);

  Path path_;
  int descriptor_ = -1;
};

// A whole file in memory, to be read. It outlasts the file's name, but not a change in place.
class Mapping {
 public:
  explicit Mapping(const Path& path);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(start_), size_}; }

 private:
  void* start_ = nullptr;
  size_t size_ = 0;
};

[[noreturn]] void throw_file_error(std::string_view action, const Path& path, int code);
[[noreturn]] void throw_too_large(const Path& path, size_t max_bytes);

// The whole of a small file. One that is larger than `max_bytes` is refused.
std::string read_file(const Path& path, size_t max_bytes);

// After a crash the file is the old one or the new one, never a mixture.
void write_file_atomically(const Path& path, std::string_view contents);

// Renames, and makes that durable.
void rename_durably(const Path& from, const Path& to);

// Swaps two entries of a folder in one durable step. False where the file system cannot.
bool exchange_durably(const Path& one, const Path& other);

// Writes results to standard output, and throws if they cannot be written.
void print(std::string_view text);

void make_folder(const Path& path);

}  // namespace flotilla
