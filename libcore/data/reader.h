#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/error.h"
#include "base/file.h"
#include "data/examples.h"

namespace flotilla::data {

// One row cannot be read, but those after it can.
class BadRow : public InputError {
 public:
  using InputError::InputError;
};

// A place in a file from which reading can go on.
struct Mark {
  uint64_t offset = 0;
  uint64_t line = 0;
};

enum class Labels { kRequired, kIgnored };

// The rows of one file, in order. Moving over a row costs far less than parsing it.
class Reader {
 public:
  virtual ~Reader() = default;

  // Moves to the next row. False at the end.
  virtual bool next() = 0;
  // Appends the current row to `out`, or throws BadRow.
  virtual void parse(Examples& out) = 0;
  // The text of a sparse column of the row that was just parsed.
  virtual std::string_view sparse_text(size_t column) const = 0;

  // Where the current row starts. After `seek` to it, `next` moves to that row.
  virtual Mark mark() const = 0;
  // The next seek is likely to come at the offset `until`, so it does not read ahead past that.
  virtual void seek(Mark mark, uint64_t until) = 0;
};

// `options` must outlive the reader. A pipe can be read, but not sought.
std::unique_ptr<Reader> open_reader(const Path& path, const DataOptions& options, Labels labels);

}  // namespace flotilla::data
