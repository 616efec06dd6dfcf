#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace flotilla::config {
class Section;
struct Value;
}  // namespace flotilla::config

namespace flotilla::optim {

enum class Rule { kSgd, kMomentum, kAdagrad, kAdam };

// The numbers that one update needs, worked out once for all its weights.
struct Update {
  Rule rule = Rule::kSgd;
  bool nesterov = false;
  float gradient_scale = 1;
  float rate = 0;  // For Adam, with the first moment's bias correction.
  float decay1 = 0;
  float gain1 = 0;  // 1 - decay1
  float decay2 = 0;
  float gain2 = 0;
  float root_correction = 1;  // 1 / sqrt(1 - beta2^t)
  float epsilon = 0;
};

// One parameter's optimizer.
struct Optimizer {
  void declare(config::Section& section);

  // This optimizer with the settings in `map`. Another type inherits only the learning rate.
  Optimizer overridden(const config::Value& map) const;

  // How many floats of state it keeps for each weight.
  size_t state_size() const;

  // Update number `count`, from 1, for a gradient that is a sum over `examples` rows.
  Update update(uint64_t count, uint64_t examples) const;

  std::string describe() const;
  bool operator==(const Optimizer&) const = default;

  Rule rule = Rule::kAdam;
  double learning_rate = 0.001;
  double momentum = 0.9;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  std::optional<double> epsilon;
};

}  // namespace flotilla::optim
