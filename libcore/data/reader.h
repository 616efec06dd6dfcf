#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/encoder.h"

namespace flotilla::data {

using input::BadRow;
using input::Patience;

inline constexpr uint64_t kRowsPerMark = 256;
inline constexpr uint64_t kRowsPerPiece = 65536;

// A row at which reading can go on.
struct Mark {
  uint64_t row = 0;
  uint64_t stored_row = 0;  // With the rows that are filtered out.
  input::Place place;
};

// What counting a file finds.
struct Extent {
  uint64_t rows = 0;
  std::vector<Mark> marks;
  bool is_random = true;  // Whether going to a mark costs next to nothing.
};

// The rows of one file that are wanted, in order. Moving over one costs far less than parsing it.
class Reader {
 public:
  // All must outlive it. `number` is the file's among its fellows, by which rows draw their lots.
  Reader(const Recipe& recipe, const input::FileInfo& file, size_t number,
         const Patience& patience);

  // Moves to the next row. False at the end.
  bool next();
  // These four take the current row, or throw BadRow.
  void parse(Examples& out);
  std::string describe();
  void name_ids(size_t sparse_feature, const NamedId& visit);
  // Its time if it has a holdout's, and the numbers of the features that have yet to be fitted.
  void measure(std::vector<double>& out);

  // Moves to the next row, wanted or not.
  bool next_stored() { return table_->next() && (++stored_rows_, true); }
  // Random bits that belong to the current row.
  uint64_t lot(uint64_t seed) const;

  // From the start to the end. Bad rows count.
  Extent count();
  // `next` then moves to that row. The next seek is likely to come at the offset `until`.
  void seek(const Mark& mark, uint64_t until);

 private:
  bool is_wanted();
  template <class Action>
  auto with_row(const Action& action);

  const Recipe& recipe_;
  const size_t number_;
  const Patience& patience_;
  const std::unique_ptr<input::Table> table_;
  Encoder encoder_;
  const bool filters_;
  double held_from_ = 0;
  uint64_t stored_rows_ = 0;  // That it has moved to.
};

}  // namespace flotilla::data
