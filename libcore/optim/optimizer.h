#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "optim/averaging.h"
#include "optim/schedule.h"
#include "optim/update.h"

namespace flotilla::optim {

enum class Rule {
  kSgd,
  kMomentum,
  kAdagrad,
  kAdam,
  kAdamW,
  kAdamax,
  kDecayedAdagrad,
  kAdadelta,
  kRmsProp,
  kFtrl,
  kLars,
  kLamb
};

// One parameter's optimizer.
struct Optimizer {
  void declare(config::Section& section);
  // Checks the keys against each other. `source` is the section as it was written.
  void resolve(const config::Value& source);

  // This optimizer with the settings in `map`. Another type inherits only what every rule has.
  Optimizer overridden(const config::Value& map) const;

  // How many floats of state it keeps for each weight, and for a row of so many.
  size_t state_size() const;
  size_t row_state_size(size_t width) const;
  bool is_row_wise() const { return row_wise.value_or(false) && !frozen; }
  bool averages() const { return average.is_on() && !frozen; }
  bool has_trust() const { return (rule == Rule::kLars || rule == Rule::kLamb) && !frozen; }
  bool clips_own_norm() const { return clip_norm.value_or(0) > 0 && !frozen; }
  bool clips_global_norm() const { return clip_global_norm.value_or(0) > 0 && !frozen; }

  // Update number `count`, from 1, for a gradient that is a sum over `examples` rows. `scheduled`
  // is the schedule's rate. What follows from norms and windows is left to the program.
  Update update(uint64_t count, double examples, std::optional<double> scheduled = {}) const;

  const char* rule_name() const;
  std::string describe() const;
  bool operator==(const Optimizer&) const = default;

  Rule rule = Rule::kAdam;
  double learning_rate = 0.001;
  std::optional<double> momentum;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  std::optional<double> epsilon;
  double rho = 0.95;
  bool centered = false;
  std::optional<bool> row_wise;
  std::optional<double> weight_decay;
  double lars_coeff = 0.001;
  double lr_power = -0.5;

  std::optional<double> rate_multiplier;
  std::optional<double> l1;
  std::optional<double> l2;
  std::optional<double> clip_value;
  std::optional<double> clip_norm;
  std::optional<double> clip_global_norm;
  Schedule schedule;
  Averaging average;
  bool frozen = false;
  bool takes_sum = false;  // Of the gradient over the examples, and not its mean.
};

}  // namespace flotilla::optim
