// The fields of a job's `strategy` that switch its optimizers to LARS or LAMB.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "optim/optimizer.h"
#include "tensor/layout.h"

namespace flotilla::optim {

struct LargeBatch {
  struct Switch {
    bool is_on = false;
    std::optional<double> weight_decay;
    std::optional<std::vector<std::string>> excluded;
  };

  void declare(config::Section& section);
  // `source` is the strategy as it was written.
  void apply(const config::Value& source, const Layout& layout,
             std::vector<Optimizer>& optimizers) const;

  Switch lars;
  Switch lamb;
  std::optional<double> lars_coeff;
  std::optional<double> lars_epsilon;
};

}  // namespace flotilla::optim
