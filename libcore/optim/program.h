#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "optim/optimizer.h"
#include "optim/sums.h"
#include "tensor/layout.h"

namespace flotilla::optim {

// A step's update as a list of blocks: rates, then the norms of each stage, and then the updates
// themselves. Blocks of one kind do not depend on each other.
//
// It holds no weights. Their holder calls `begin`; then for each stage it measures its part into
// `Sums`, adds those of the other holders, and calls `settle`; and then it applies `updates`.
class Program {
 public:
  // `optimizers` is for each parameter, or empty for a holder that never trains.
  Program(const Layout& layout, std::vector<Optimizer> optimizers);

  const std::vector<Optimizer>& optimizers() const { return optimizers_; }
  // Whether two parameters always have the same update, and so can be updated as one.
  bool are_alike(size_t one, size_t other) const { return applies_[one] == applies_[other]; }
  // A line for each block.
  std::vector<std::string> describe() const;

  // How many sums there are in all stages.
  size_t slots() const { return slots_; }
  // Whether a stage needs the norm of any parameter, or of one of this home.
  bool measures(Stage stage, std::optional<Home> home = std::nullopt) const;
  // The sum to which a parameter's `Squares::measured` belongs in a stage.
  std::optional<size_t> slot(Stage stage, size_t parameter) const {
    return slots_of_[parameter][static_cast<size_t>(stage)];
  }
  void add(Stage stage, size_t parameter, Squares squares, Sums& sums) const;

  // Starts update number `count`, from 1, for a gradient that is a sum over `examples` rows.
  // Model averaging counts `ticks` updates before it.
  void begin(uint64_t count, uint64_t ticks, double examples, const Position& position);
  void settle(Stage stage, const Sums& totals);
  // For each parameter.
  std::span<const Update> updates() const { return updates_; }

 private:
  struct Block {
    std::vector<size_t> parameters;
    double rate = 0;        // Of a block of rates.
    size_t rate_block = 0;  // These two are of a block of updates.
    Windows windows;
  };

  void add_norm(Stage stage, size_t parameter);
  std::string names(const Block& block) const;

  const Layout& layout_;
  const std::vector<Optimizer> optimizers_;
  std::vector<Block> rate_blocks_;
  std::array<std::vector<Block>, kStages> norm_blocks_;
  std::vector<Block> update_blocks_;

  size_t slots_ = 0;
  std::vector<std::array<std::optional<size_t>, kStages>> slots_of_;  // For each parameter.
  std::vector<size_t> applies_;                                       // Its block of updates.
  std::vector<Update> updates_;
};

}  // namespace flotilla::optim
