// What the Arrow plug-in provides: Parquet, ORC and S3. The programs load it when they meet one.
#pragma once

#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "base/storage.h"
#include "input/cell.h"
#include "input/files.h"

namespace flotilla::input {

// A file of groups of rows, each of which is read in batches from its start.
class ColumnFile {
 public:
  // The cells of some rows of the batch, row after row.
  struct Target {
    size_t first = 0;
    size_t count = 0;
    Cell* cells = nullptr;
    size_t stride = 0;
    size_t most_items = 0;              // A longer list gets none.
    std::pmr::memory_resource* memory;  // For lists, and for text that is not in the batch.
  };

  virtual ~ColumnFile() = default;
  // A field of a struct is "outer.inner".
  virtual const std::vector<std::string>& names() const = 0;
  virtual std::vector<uint64_t> group_rows() const = 0;
  // Only these columns are read. They rise.
  virtual void start(size_t group, const std::vector<size_t>& columns) = 0;
  // Returns its rows, of which there are none only at the end of the group.
  virtual size_t next_batch() = 0;
  // The cells last until the next batch.
  virtual void fill(size_t column, const Target& target) = 0;
};

// A Parquet file with the columns hashed_id, key and vector.
class VectorFile {
 public:
  virtual ~VectorFile() = default;
  // An empty key is written as null.
  virtual void add(uint64_t id, std::string_view key, std::span<const float> vector) = 0;
  virtual void finish() = 0;
};

class ArrowPlugin {
 public:
  virtual ~ArrowPlugin() = default;
  virtual std::unique_ptr<ColumnFile> open_columns(std::unique_ptr<Storage::Source> bytes,
                                                   const std::string& path,
                                                   Format format) const = 0;
  virtual std::unique_ptr<VectorFile> create_vectors(const std::string& path,
                                                     size_t width) const = 0;
  // The object at an s3:// URL, or else all below it.
  virtual std::vector<FileInfo> list_objects(const std::string& url, const S3Options& options,
                                             const Patience& patience) const = 0;
  virtual std::unique_ptr<Storage::Source> open_object(const FileInfo& file,
                                                       const S3Options& options,
                                                       const Patience& patience) const = 0;
};

// Throws an InputError that says what `path` needs, if the plug-in is not there.
const ArrowPlugin& load_arrow_plugin(const std::string& path);

}  // namespace flotilla::input

// The plug-in's one symbol. It returns null to a program of another version.
extern "C" const flotilla::input::ArrowPlugin* flotilla_arrow_plugin(const char* version);
