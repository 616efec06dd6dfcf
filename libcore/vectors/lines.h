#pragma once

#include <memory>
#include <string>

#include "input/stream.h"

namespace flotilla::vectors {

// The lines of a text file, which may be packed. The file and the patience must outlive it.
class Lines {
 public:
  Lines(const input::FileInfo& file, const input::Patience& patience);

  // It lasts until the next call, and has no line end. Unset at the end.
  std::optional<std::string_view> next();
  // Throws InputError, with the file and the number of the last line.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  const input::FileInfo& file_;
  const input::Patience& patience_;
  const input::Options options_;
  const std::unique_ptr<input::Stream> stream_;
  std::string text_;
  size_t start_ = 0;
  uint64_t number_ = 0;
};

}  // namespace flotilla::vectors
