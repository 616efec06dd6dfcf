// Files as one sequence of numbered rows.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "data/reader.h"

namespace flotilla::data {

struct DataFile : input::FileInfo {
  Extent extent;
};

// What the order of some files' rows depends on.
struct Shape {
  void add(const Extent& extent);

  uint64_t rows = 0;
  // Whether any row can be reached at once. If not, reading goes by units, which start at these
  // rows.
  bool is_random = true;
  std::vector<uint64_t> units;
};

// Throws unless the file stays as it was found.
Extent count_rows(const Recipe& recipe, const input::FileInfo& file, size_t number,
                  const Patience& patience);

class Dataset {
  struct Kept;

 public:
  static constexpr uint64_t kUnread = UINT64_MAX;
  static constexpr uint64_t kBegun = UINT64_MAX - 1;

  // The files have been counted, unless they are streamed. They must outlive it.
  Dataset(std::shared_ptr<const Recipe> recipe, std::span<const DataFile> files);

  const Recipe& recipe() const { return *recipe_; }
  std::span<const DataFile> files() const { return files_; }
  uint64_t rows() const { return starts_.back(); }
  bool is_random() const { return is_random_; }
  // From now on each row is parsed once, and then kept.
  void keep_in_memory();
  // Of a file that is streamed: its rows, once it has been read to its end.
  std::atomic<uint64_t>& streamed_rows(size_t file) const { return (*streamed_)[file]; }

  // Reads rows by number, quickest when they rise. Each thread needs its own.
  class Cursor {
   public:
    Cursor(const Dataset& dataset, const Patience& patience)
        : dataset_(dataset), patience_(patience) {}
    // Appends the row to `out`, or throws BadRow.
    void read(uint64_t row, Examples& out);

   private:
    void move_to(uint64_t row);
    void parse(uint64_t row, Examples& out);
    void check_end();
    const Kept& kept(uint64_t row);

    const Dataset& dataset_;
    const Patience& patience_;
    std::unique_ptr<Reader> reader_;
    size_t file_ = 0;
    uint64_t next_ = 0;  // The row of that file to which the reader will move.
  };

 private:
  std::shared_ptr<const Recipe> recipe_;
  std::span<const DataFile> files_;
  std::vector<uint64_t> starts_;  // Each file's first row, and the total.
  bool is_random_ = true;
  std::shared_ptr<std::vector<Kept>> kept_;  // For every kRowsPerMark rows.
  std::shared_ptr<std::deque<std::atomic<uint64_t>>> streamed_;
};

}  // namespace flotilla::data
