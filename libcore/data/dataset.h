// Files as one sequence of numbered rows.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/pulse.h"
#include "data/reader.h"

namespace flotilla::data {

inline constexpr uint64_t kRowsPerMark = 256;

struct DataFile {
  Path path;
  uint64_t bytes = 0;
  uint64_t rows = 0;
  std::vector<Mark> marks;  // Of every kRowsPerMark-th row.
};

// The files that `patterns` stand for, not yet counted. `key` names the option in errors.
std::vector<DataFile> find_files(const std::vector<std::string>& patterns, const std::string& key);

// Sets the file's `rows` and `marks`. Bad rows count, since nothing is parsed.
void count_rows(DataFile& file, const DataOptions& options, Pulse& pulse);

class Dataset {
  struct Kept;

 public:
  explicit Dataset(std::vector<DataFile> files);
  uint64_t rows() const { return starts_.back(); }
  // From now on each row is parsed once, and then kept.
  void keep_in_memory();

  // Reads rows by number, quickest when they rise. Each thread needs its own.
  class Cursor {
   public:
    Cursor(const Dataset& dataset, const DataOptions& options)
        : dataset_(dataset), options_(options) {}
    // Appends the row to `out`, or throws BadRow.
    void read(uint64_t row, Examples& out);

   private:
    void parse(uint64_t row, Examples& out);
    const Kept& kept(uint64_t row);

    const Dataset& dataset_;
    const DataOptions& options_;
    std::unique_ptr<Reader> reader_;
    size_t file_ = 0;
    uint64_t next_ = 0;  // The row of that file to which the reader will move.
  };

 private:
  std::vector<DataFile> files_;
  std::vector<uint64_t> starts_;             // Each file's first row, and the total.
  std::shared_ptr<std::vector<Kept>> kept_;  // For every kRowsPerMark rows.
};

}  // namespace flotilla::data
