// Which rows form each batch. This follows from row numbers, the job and the seed alone.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace flotilla::data {

// One side of a holdout, with its rows numbered anew. Every 256 rows in a row give up their share,
// chosen by the seed, so both sides have an exact size and need no memory.
class Split {
 public:
  enum class Side { kKept, kHeld };

  explicit Split(uint64_t rows, double holdout = 0, uint64_t seed = 0, Side side = Side::kKept)
      : rows_(rows), holdout_(holdout), seed_(seed), side_(side) {}

  uint64_t size() const { return count_before(rows_); }
  uint64_t whole_rows() const { return rows_; }
  double holdout() const { return holdout_; }
  // Whether a row of the whole is on this side.
  bool contains(uint64_t row) const;
  // How many of this side's rows come before a row of the whole.
  uint64_t rank(uint64_t row) const;
  // Appends the numbers in the whole of this side's rows [first, first + count).
  void append_rows(uint64_t first, uint64_t count, std::vector<uint64_t>& out) const;

 private:
  uint64_t held_before(uint64_t boundary) const;
  uint64_t count_before(uint64_t boundary) const;

  uint64_t rows_;
  double holdout_;
  uint64_t seed_;
  Side side_;
};

// An epoch is a sequence of rows: in order, or with its blocks of 256 rows permuted. It is dealt
// out in windows. A window gives each lane a run of the sequence, which the lane shuffles and cuts
// into batches. Unshuffled, a run is one batch, so a step's lanes hold consecutive rows. The last
// window is shared evenly, and every lane takes the same number of steps, empty ones if need be.
//
// Rows that cannot be reached at random come in units, such as row groups and compressed files.
// Those are then permuted in place of blocks, and each lane reads straight through its own share of
// the sequence.
class Order {
 public:
  struct Options {
    uint64_t lanes = 1;
    uint64_t batch_size = 1;
    uint64_t shuffle_rows = 0;  // The size of a lane's run, or 0 not to shuffle.
    uint64_t seed = 0;
    // With local data, these lanes are some of the job's, and keep step with the others.
    uint64_t first_lane = 0;
    uint64_t least_steps = 0;
    uint64_t stream_epochs = 0;  // Not 0 if lanes take whole files, and nothing is dealt.
  };

  // The rows of an order that streams, which are more than any data has.
  static constexpr uint64_t kEndless = uint64_t{1} << 52;

  // `units` are the rows of the whole at which those start, if there are any.
  Order(Split split, Options options, std::vector<uint64_t> units = {});

  const Split& split() const { return split_; }
  const Options& options() const { return options_; }
  uint64_t rows() const { return split_.size(); }
  uint64_t lanes() const { return options_.lanes; }
  uint64_t batch_size() const { return options_.batch_size; }
  uint64_t steps_per_window() const { return steps_per_window_; }
  uint64_t steps_per_epoch() const;
  bool streams() const { return options_.stream_epochs > 0; }
  const std::vector<uint64_t>& units() const;

  // Sets `rows` to a lane's run, in the order that is quickest to read, and `order` to the
  // positions in `rows` in the order of training.
  void deal(uint64_t epoch, uint64_t window, uint64_t lane, std::vector<uint64_t>& rows,
            std::vector<uint32_t>& order) const;

  // Sets `order` to the positions in a window of so many rows, in the order of training.
  void shuffle(uint64_t epoch, uint64_t window, uint64_t lane, size_t rows,
               std::vector<uint32_t>& order) const;
  // Which of so many units comes at a place of the epoch.
  uint64_t place_of_unit(uint64_t epoch, uint64_t units, uint64_t place) const;

 private:
  struct Units;
  void deal_blocks(uint64_t epoch, uint64_t window, uint64_t lane,
                   std::vector<uint64_t>& rows) const;
  void deal_units(uint64_t epoch, uint64_t window, uint64_t lane,
                  std::vector<uint64_t>& rows) const;

  Split split_;
  Options options_;
  uint64_t steps_per_window_;
  std::shared_ptr<Units> units_;
};

}  // namespace flotilla::data
