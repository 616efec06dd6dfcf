// How a learning rate changes as a job goes on.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace flotilla::config {
class Section;
struct Value;
}  // namespace flotilla::config

namespace flotilla::optim {

// The size of a job.
struct Horizon {
  uint64_t steps_per_epoch = 1;
  uint64_t rows_per_epoch = 1;
  uint64_t epochs = 1;
};

// How far the whole job had come before an update.
struct Position {
  uint64_t steps = 0;
  uint64_t samples = 0;
  Horizon horizon;
};

struct Schedule {
  enum class Type {
    kConstant,
    kPiecewise,
    kLinear,
    kPolynomial,
    kExponential,
    kInverseTime,
    kCosine,
    kNoam
  };
  enum class Unit { kSteps, kSamples, kEpochs };

  void declare(config::Section& section);
  // Throws InputError unless the keys make a schedule. `source` is the section as it was written.
  void check(const config::Value& source) const;

  double rate(double learning_rate, const Position& position) const;
  bool needs_horizon() const;
  bool operator==(const Schedule&) const = default;

  Type type = Type::kConstant;
  Unit unit = Unit::kSteps;
  std::optional<double> warmup;
  std::vector<double> boundaries;
  std::optional<std::vector<double>> values;
  std::optional<std::vector<double>> factors;
  std::optional<double> length;
  double end_rate = 0;
  double power = 1;
  std::optional<double> decay_rate;
  double period = 1;
  bool staircase = false;
  int64_t d_model = 1;
};

}  // namespace flotilla::optim
