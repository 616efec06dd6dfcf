// A file's bytes, wherever they are and however they are packed.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/storage.h"
#include "input/files.h"

namespace flotilla::input {

// What it costs to go on reading somewhere else.
enum class Access {
  kRandom,      // Next to nothing.
  kPieces,      // Enough that a reader should stay for many rows.
  kSequential,  // All that comes before has to be read.
};

class Stream {
 public:
  virtual ~Stream() = default;

  // The next bytes, which stay unread. There are fewer only at the end.
  std::string_view peek(size_t count);
  // Returns 0 only at the end.
  size_t read(std::span<char> into);
  // Returns fewer only at the end.
  size_t read_fully(std::span<char> into);
  // Unless access is sequential. The offset counts stored bytes.
  void seek(uint64_t offset);

  virtual Access access() const { return Access::kSequential; }
  // Of the stored text: 2 for UTF-16 and 4 for UTF-32.
  virtual size_t unit_bytes() const { return 1; }

 private:
  virtual size_t fetch(std::span<char> into) = 0;
  virtual void move_to(uint64_t /*offset*/) { invariant(false); }

  std::string ahead_;
};

// The file's bytes after `data.pipe_command`, unpacked. All the arguments must outlive it.
std::unique_ptr<Stream> open_stream(const FileInfo& file, const Options& options,
                                    const Patience& patience);

// The same bytes at any offset. If the stream cannot seek, they go to a temporary file first.
std::unique_ptr<Storage::Source> open_whole(std::unique_ptr<Stream> stream, const FileInfo& file,
                                            const Options& options, const Patience& patience);

// Unpacks gzip or zstd, and returns any other stream as it is. `name` is for errors.
std::unique_ptr<Stream> unpacked(std::unique_ptr<Stream> stream, const std::string& name,
                                 const Patience& patience);

// The output of a shell command, to which `path` is $1. `input` may be null.
std::unique_ptr<Stream> run_command(const char* key, const std::string& command,
                                    const std::string& path, std::unique_ptr<Stream> input,
                                    const Patience& patience);

}  // namespace flotilla::input
