// Files of vectors by key, as other tools read and write them. docs/warm-start.md has the formats.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "data/options.h"
#include "input/patience.h"

namespace flotilla::vectors {

enum class Format { kAuto, kParquet, kNpy, kWord2vec, kPaddle };
inline std::vector<std::string> format_names() {
  return {"auto", "parquet", "npy", "word2vec", "paddle"};
}

// In text, "id:123" stands for an id whose key is not known.
inline constexpr std::string_view kIdPrefix = "id:";
// The file that has the keys of an array's rows, one a line.
Path keys_beside(Path array);

// How keys become the ids of one table.
struct Keying {
  std::optional<uint64_t> id_of(std::string_view key) const;

  const data::DataOptions& data;
  data::Feature feature;
};

struct Source {
  std::string path;  // A file, a folder or a glob.
  std::string keys;  // Of an array. It may be empty.
  Format format = Format::kAuto;
};

using Visit = std::function<void(uint64_t id, std::span<const float> vector)>;

// Throws InputError, with the file and the line, unless all have this width and there are some. A
// key that stands for no value is passed over.
void read(const Source& source, const Keying& keying, size_t width, const input::Patience& patience,
          const Visit& visit);

// The file is in place only after `finish`.
class Writer {
 public:
  struct Options {
    Path path;
    Format format = Format::kAuto;  // By the path's extension.
    uint64_t rows = 0;
    size_t width = 0;
  };

  static std::unique_ptr<Writer> create(Options options, const Keying& keying);
  virtual ~Writer() = default;
  // The key is empty if it is not known.
  virtual void add(uint64_t id, std::string_view key, std::span<const float> vector) = 0;
  virtual void finish() = 0;
};

}  // namespace flotilla::vectors
