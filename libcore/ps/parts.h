// The batches that an asynchronous push stands for.
#pragma once

#include <span>
#include <vector>

#include "data/ledger.h"

namespace flotilla::ps {

// Batches of one lane, in a row.
struct Part {
  static constexpr size_t kWords = 6;

  static Part unpack(std::span<const uint64_t> words) {
    return {words[0], words[1], words[2], {words[3], words[4], words[5]}};
  }
  void pack(std::vector<uint64_t>& words) const {
    words.insert(words.end(),
                 {lane, step, batches, account.examples, account.bad_rows, account.row_sum});
  }

  uint64_t lane = 0;
  uint64_t step = 0;
  uint64_t batches = 1;
  data::Account account;
};

}  // namespace flotilla::ps
