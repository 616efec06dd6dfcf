// Which rows are in a model. Whoever applies a batch adds it to a ledger of its own.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/order.h"
#include "optim/loss_scale.h"

namespace flotilla::data {

// What some batches hold.
struct Account {
  static constexpr int kRowSumBits = 48;

  // A bad row is in the sum too: it has had its turn.
  void add_row(uint64_t epoch, uint64_t row);
  Account& operator+=(const Account& other);
  bool operator==(const Account&) const = default;

  uint64_t examples = 0;
  uint64_t bad_rows = 0;  // Those of the first epoch.
  uint64_t row_sum = 0;   // Of a hash of each row's epoch and number.
};

// Adds words one by one, and lengthens `sums` if need be. They wrap, so signs need no care.
void add_words(std::span<const uint64_t> words, std::vector<uint64_t>& sums);

struct Ledger {
  // A lane's batches [0, batches) have been applied. Lanes that were applied as one may have the
  // account of all in the first.
  struct Lane {
    bool operator==(const Lane&) const = default;

    uint64_t batches = 0;
    Account account;
  };

  static Ledger empty(size_t lanes) { return {std::vector<Lane>(lanes)}; }
  // Returns an empty one for words that `pack` did not make.
  static Ledger unpack(std::span<const uint64_t> words);
  std::vector<uint64_t> pack() const;

  uint64_t batches() const;
  // An asynchronous step is as many batches as there are lanes.
  uint64_t step() const { return lanes.empty() ? 0 : batches() / lanes.size(); }
  std::vector<uint64_t> positions() const;
  Account total() const;
  // Whether the two hold the same batches.
  bool agrees_with(const Ledger& other) const;

  std::vector<Lane> lanes;
  // How often the optimizers have run. Where pushes are merged, holders may differ in it.
  uint64_t updates = 0;
  // The sums of `trainer.stat_vars` over those batches. An asynchronous batch that is done again
  // may give others, so holders need not agree on them.
  std::vector<uint64_t> stats;
  optim::LossScale loss_scale;
};

struct Coverage {
  uint64_t whole_epochs = 0;
  uint64_t further_rows = 0;  // In the epochs that are under way.
};

// Deals out the ledger's batches again. Throws InputError unless no row comes twice in an epoch,
// whole epochs hold every row, and the rows are those that were applied.
Coverage audit(const Ledger& ledger, const Order& order);

}  // namespace flotilla::data
