#include "optim/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "config/section.h"

namespace flotilla::optim {
namespace {

using Type = Schedule::Type;

constexpr double kLongest = 1e30;

// In a schedule's unit.
struct Clock {
  double now;
  double step;
  double end;
};

Clock clock_of(Schedule::Unit unit, const Position& position) {
  const auto steps = static_cast<double>(position.horizon.steps_per_epoch);
  const auto rows = static_cast<double>(position.horizon.rows_per_epoch);
  const auto epochs = static_cast<double>(position.horizon.epochs);
  const auto step = static_cast<double>(position.steps);
  if (unit == Schedule::Unit::kSteps) return {step, 1, steps * epochs};
  if (unit == Schedule::Unit::kEpochs) return {step / steps, 1 / steps, epochs};
  return {static_cast<double>(position.samples), rows / steps, rows * epochs};
}

double decayed(const Schedule& s, double rate, Clock clock) {
  const double left = 1 - std::min(1.0, clock.now / s.length.value_or(clock.end));
  const double periods = s.staircase ? std::floor(clock.now / s.period) : clock.now / s.period;
  const auto piece =
      static_cast<size_t>(std::ranges::upper_bound(s.boundaries, clock.now) - s.boundaries.begin());
  switch (s.type) {
    case Type::kConstant:
      return rate;
    case Type::kPiecewise:
      return s.values ? (*s.values)[piece] : rate * (*s.factors)[piece];
    case Type::kLinear:
      return std::lerp(s.end_rate, rate, left);
    case Type::kPolynomial:
      return std::lerp(s.end_rate, rate, std::pow(left, s.power));
    case Type::kExponential:
      return rate * std::pow(*s.decay_rate, periods);
    case Type::kInverseTime:
      return rate / std::pow(1 + *s.decay_rate * periods, s.power);
    case Type::kCosine:
      return std::lerp(s.end_rate, rate, (1 - std::cos(std::numbers::pi * left)) / 2);
    case Type::kNoam:
      return rate / std::sqrt(static_cast<double>(s.d_model) *
                              std::max(clock.now + clock.step, *s.warmup));
  }
  return rate;
}

void check_pieces(const Schedule& s, const config::Value& source) {
  if (s.boundaries.empty()) source.fail("type piecewise needs boundaries, such as [1000, 5000]");
  if (const auto fall = std::ranges::adjacent_find(s.boundaries, std::greater_equal<>());
      fall != s.boundaries.end()) {
    source["boundaries"].fail(
        fmt::format("{} follows {}; make each larger than the one before", fall[1], fall[0]));
  }
  if (s.values.has_value() == s.factors.has_value()) {
    source.fail("type piecewise needs either values, which are rates, or factors on learning_rate");
  }
  const size_t count = (s.values ? s.values : s.factors)->size();
  if (count == s.boundaries.size() + 1) return;
  source[s.values ? "values" : "factors"].fail(
      fmt::format("it has {}, and boundaries has {}; give {}, one for each piece",
                  counted(count, "number"), s.boundaries.size(), s.boundaries.size() + 1));
}

}  // namespace

void Schedule::declare(config::Section& section) {
  const auto is = [this](auto... types) {
    return [this, types...] { return ((type == types) || ...); };
  };
  const char* const ends = "type linear, polynomial or cosine";
  const auto has_end = is(Type::kLinear, Type::kPolynomial, Type::kCosine);
  const char* const decays = "type exponential or inverse_time";
  const auto has_decay = is(Type::kExponential, Type::kInverseTime);
  section.choice(
      "type", type,
      split("constant piecewise linear polynomial exponential inverse_time cosine noam", ' '),
      "Its [shape](optimizers.md#schedules).");
  section.choice("unit", unit, {"steps", "samples", "epochs"}, "What all its times are counted in.")
      .only_with("a type that is not constant, or `warmup`",
                 [this] { return type != Type::kConstant || warmup; });
  section.add("warmup", warmup, "The time over which the rate rises from nothing.")
      .range(1e-9, kLongest);
  section.add("boundaries", boundaries, "The times at which the next piece starts.")
      .range(0, kLongest)
      .only_with("type piecewise", is(Type::kPiecewise));
  section.add("values", values, "The rate of each piece, in place of `learning_rate`.")
      .range(0, 1e38)
      .only_with("type piecewise", is(Type::kPiecewise));
  section.add("factors", factors, "Or what each piece multiplies `learning_rate` by.")
      .range(0, 1e38)
      .only_with("type piecewise", is(Type::kPiecewise));
  section.add("length", length, "The time at which `end_rate` is reached. Unset: the job's end.")
      .range(1e-9, kLongest)
      .only_with(ends, has_end);
  section.add("end_rate", end_rate, "The last rate.").range(0, 1e38).only_with(ends, has_end);
  section.add("power", power, "The exponent.")
      .range(0, 100)
      .only_with("type polynomial or inverse_time", is(Type::kPolynomial, Type::kInverseTime));
  section.add("decay_rate", decay_rate, "The decay in one `period`.")
      .range(0, 1e9)
      .only_with(decays, has_decay);
  section.add("period", period, "The time in which the rate decays once.")
      .range(1e-9, kLongest)
      .only_with(decays, has_decay);
  section.add("staircase", staircase, "Count only whole periods.").only_with(decays, has_decay);
  section.add("d_model", d_model, "The rate is divided by its root.")
      .range(1, 1e9)
      .only_with("type noam", is(Type::kNoam));
}

void Schedule::check(const config::Value& source) const {
  if (type == Type::kPiecewise) check_pieces(*this, source);
  if (type == Type::kNoam && !warmup) source.fail("type noam needs a warmup, such as 4000");
  if ((type == Type::kExponential || type == Type::kInverseTime) && !decay_rate)
    source.fail("this type needs a decay_rate, such as 0.5, for each period");
}

bool Schedule::needs_horizon() const {
  const bool runs_to_the_end =
      type == Type::kLinear || type == Type::kPolynomial || type == Type::kCosine;
  return unit == Unit::kEpochs || (runs_to_the_end && !length) ||
         (unit == Unit::kSamples && (warmup || type == Type::kNoam));
}

double Schedule::rate(double learning_rate, const Position& position) const {
  const Clock clock = clock_of(unit, position);
  return decayed(*this, learning_rate, clock) *
         (warmup ? std::min(1.0, (clock.now + clock.step) / *warmup) : 1);
}

}  // namespace flotilla::optim
