#include "optim/optimizer.h"

#include <cmath>

#include "base/text.h"
#include "config/section.h"
#include "config/yaml.h"

namespace flotilla::optim {

void Optimizer::declare(config::Section& section) {
  const auto is_momentum = [this] { return rule == Rule::kMomentum; };
  const auto is_adam = [this] { return rule == Rule::kAdam; };
  section.choice("type", rule, {"sgd", "momentum", "adagrad", "adam"}, "The update rule.")
      .not_built(split("adamw adamax decayed_adagrad adadelta rmsprop ftrl lars lamb", ' '));
  section.add("learning_rate", learning_rate, "The step size.").range(0, 1e38);
  section.add("momentum", momentum, "The share of the velocity that is kept.")
      .range(0, 1)
      .only_with("type momentum", is_momentum);
  section.add("nesterov", nesterov, "Look ahead along the velocity.")
      .only_with("type momentum", is_momentum);
  section.add("beta1", beta1, "The decay of the gradient's mean.")
      .range(0, 0.999999)
      .only_with("type adam", is_adam);
  section.add("beta2", beta2, "The decay of the squared gradient's mean.")
      .range(0, 0.999999)
      .only_with("type adam", is_adam);
  section.add("epsilon", epsilon, "Added to the root. Unset: 1e-8 for Adam, 1e-6 for Adagrad.")
      .range(1e-30, 1)
      .only_with("type adam or adagrad",
                 [this] { return rule == Rule::kAdam || rule == Rule::kAdagrad; });
}

Optimizer Optimizer::overridden(const config::Value& map) const {
  const auto read_over = [&](Optimizer optimizer) {
    config::Section section;
    optimizer.declare(section);
    section.read(map.is_scalar() ? config::Value::map().set("type", map) : map);
    return optimizer;
  };
  const Optimizer merged = read_over(*this);
  return merged.rule == rule ? merged : read_over({.learning_rate = learning_rate});
}

size_t Optimizer::state_size() const {
  if (rule == Rule::kSgd) return 0;
  return rule == Rule::kAdam ? 2 : 1;
}

Update Optimizer::update(uint64_t count, uint64_t examples) const {
  const bool adam = rule == Rule::kAdam;
  const auto unbiased = [&](double beta) {
    return adam ? 1 - std::pow(beta, static_cast<double>(count)) : 1;
  };
  return {.rule = rule,
          .nesterov = nesterov,
          .gradient_scale = 1 / static_cast<float>(examples),
          .rate = static_cast<float>(learning_rate / unbiased(beta1)),
          .decay1 = static_cast<float>(adam ? beta1 : momentum),
          .gain1 = static_cast<float>(1 - beta1),
          .decay2 = static_cast<float>(beta2),
          .gain2 = static_cast<float>(1 - beta2),
          .root_correction = static_cast<float>(1 / std::sqrt(unbiased(beta2))),
          .epsilon = static_cast<float>(epsilon.value_or(adam ? 1e-8 : 1e-6))};
}

std::string Optimizer::describe() const {
  Optimizer copy = *this;
  config::Section section;
  copy.declare(section);
  return config::to_line(section.write());
}

}  // namespace flotilla::optim
