#pragma once

#include <deque>
#include <mutex>

#include "base/loans.h"
#include "train/workplace.h"

namespace flotilla::train {

// The one copy of the dense weights that a worker's threads read. A pull goes into a spare copy,
// so no batch sees weights change under it. Any thread may call it.
class SharedWeights {
 public:
  struct View {
    const float* weights = nullptr;
    Loans::Loan loan;
  };

  explicit SharedWeights(const Workplace& work);

  // It must have been refreshed.
  View view();
  void refresh(ps::Client& client);

 private:
  struct Copy {
    Buffer<float> weights;
    Loans loans;
    ps::Client::Ticket ticket;
    uint64_t number = 0;  // Of the pull that filled it.
  };

  const Workplace& work_;
  ps::KeyPlan no_keys_;
  Buffer<float> no_rows_;
  std::mutex mutex_;
  std::deque<Copy> copies_;
  Copy* live_ = nullptr;
  uint64_t pulls_ = 0;
};

}  // namespace flotilla::train
