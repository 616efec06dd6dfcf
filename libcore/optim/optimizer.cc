#include "optim/optimizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "config/section.h"
#include "config/yaml.h"

namespace flotilla::optim {
namespace {

struct RuleFacts {
  const char* name;
  Formula formula;
  uint32_t planes;
  double epsilon = 0;
  double momentum = 0;
  double weight_decay = 0;
};

// In the order of `Rule`.
constexpr std::array<RuleFacts, 12> kRuleFacts{{
    {"sgd", Formula::kSgd, 0},
    {"momentum", Formula::kMomentum, 1, 0, 0.9},
    {"adagrad", Formula::kAdagrad, 1, 1e-6},
    {"adam", Formula::kAdam, 2, 1e-8},
    {"adamw", Formula::kAdam, 2, 1e-8, 0, 0.01},
    {"adamax", Formula::kAdamax, 2, 1e-8},
    {"decayed_adagrad", Formula::kAdagrad, 1, 1e-6},
    {"adadelta", Formula::kAdadelta, 2, 1e-6},
    {"rmsprop", Formula::kRmsProp, 1, 1e-6},
    {"ftrl", Formula::kFtrl, 2},
    {"lars", Formula::kLars, 1, 0, 0.9, 0.0005},
    {"lamb", Formula::kLamb, 2, 1e-6, 0, 0.01},
}};

const RuleFacts& facts_of(Rule rule) {
  return kRuleFacts.at(static_cast<size_t>(rule));
}

bool has_moments(Rule rule) {
  return rule == Rule::kAdam || rule == Rule::kAdamW || rule == Rule::kAdamax ||
         rule == Rule::kLamb;
}

bool has_rho(Rule rule) {
  return rule == Rule::kDecayedAdagrad || rule == Rule::kAdadelta || rule == Rule::kRmsProp;
}

uint32_t rule_planes(const Optimizer& o) {
  if (o.frozen || o.is_row_wise()) return 0;
  if (o.rule != Rule::kRmsProp) return facts_of(o.rule).planes;
  return 1 + (o.momentum.value_or(0) > 0 ? 1 : 0) + (o.centered ? 1 : 0);
}

void declare_rule(Optimizer& o, config::Section& section) {
  const auto is = [&o](auto... rules) {
    return [&o, rules...] { return ((o.rule == rules) || ...); };
  };
  const char* const moments = "type adam, adamw, adamax or lamb";
  section
      .add("momentum", o.momentum,
           "The share of the velocity that is kept. Unset: 0.9, or 0 for rmsprop.")
      .range(0, 1)
      .only_with("type momentum, lars or rmsprop",
                 is(Rule::kMomentum, Rule::kLars, Rule::kRmsProp));
  section.add("nesterov", o.nesterov, "Look ahead along the velocity.")
      .only_with("type momentum", is(Rule::kMomentum));
  section.add("beta1", o.beta1, "The decay of the gradient's mean.")
      .range(0, 0.999999)
      .only_with(moments, [&o] { return has_moments(o.rule); });
  section.add("beta2", o.beta2, "The decay of the squared gradient's mean.")
      .range(0, 0.999999)
      .only_with(moments, [&o] { return has_moments(o.rule); });
  section
      .add("epsilon", o.epsilon,
           "It keeps a divisor from 0. Unset: 1e-8 for adam, adamw and adamax, 0 for lars, and "
           "otherwise 1e-6.")
      .range(0, 1)
      .only_with("type lars, or a rule that squares the gradient, other than ftrl",
                 [&o] { return o.rule == Rule::kLars || facts_of(o.rule).epsilon > 0; });
  section.add("rho", o.rho, "The decay of the squared gradient's mean.")
      .range(0, 0.999999)
      .only_with("type decayed_adagrad, adadelta or rmsprop", [&o] { return has_rho(o.rule); });
  section.add("centered", o.centered, "Divide by the gradient's deviation from its mean.")
      .only_with("type rmsprop", is(Rule::kRmsProp));
  section.add("row_wise", o.row_wise, "In tables, keep one sum for each row.")
      .only_with("type adagrad", is(Rule::kAdagrad));
  section
      .add("weight_decay", o.weight_decay, "The rule's own decay. Unset: 0.01, or 0.0005 for lars.")
      .range(0, 1e6)
      .only_with("type adamw, lars or lamb", is(Rule::kAdamW, Rule::kLars, Rule::kLamb));
  section.add("lars_coeff", o.lars_coeff, "The trust in the ratio of the norms.")
      .range(0, 1e6)
      .only_with("type lars", is(Rule::kLars));
  section.add("lr_power", o.lr_power, "A weight's rate is this power of its summed squares.")
      .range(-1, 0)
      .only_with("type ftrl", is(Rule::kFtrl));
}

void set_moments(const Optimizer& o, uint64_t count, double rate, Update& u) {
  const double mean = 1 - std::pow(o.beta1, static_cast<double>(count));
  u.decay1 = static_cast<float>(o.beta1);
  u.gain1 = static_cast<float>(1 - o.beta1);
  u.decay2 = static_cast<float>(o.beta2);
  u.gain2 = static_cast<float>(1 - o.beta2);
  u.mean_correction = static_cast<float>(1 / mean);
  u.root_correction =
      static_cast<float>(1 / std::sqrt(1 - std::pow(o.beta2, static_cast<double>(count))));
  if (o.rule != Rule::kLamb) u.rate = static_cast<float>(rate / mean);
  if (o.rule == Rule::kAdamW) u.kept = static_cast<float>(1 - rate * u.weight_decay);
}

}  // namespace

void Optimizer::declare(config::Section& section) {
  std::vector<std::string> names;
  names.reserve(kRuleFacts.size());
  for (const RuleFacts& facts : kRuleFacts) names.emplace_back(facts.name);
  section.choice("type", rule, names, "The [update rule](optimizers.md#rules).");
  section.add("learning_rate", learning_rate, "The step size.").range(0, 1e38);
  declare_rule(*this, section);
  section.add("rate_multiplier", rate_multiplier, "It multiplies the scheduled rate. Unset: 1.")
      .range(0, 1e38);
  section.add("l1", l1, "Adds so much of a weight's sign to its gradient. For ftrl, its own L1.")
      .range(0, 1e30);
  section.add("l2", l2, "Adds so much of a weight to its gradient. For ftrl, its own L2.")
      .range(0, 1e30);
  section.add("clip_value", clip_value, "The largest size of each number in the gradient. 0: any.")
      .range(0, 1e30);
  section
      .add("clip_norm", clip_norm,
           "The largest norm of a parameter's gradient, or in a table of each row's. 0: any.")
      .range(0, 1e30);
  section
      .add("clip_global_norm", clip_global_norm,
           "The largest norm of the gradients of all parameters that have this key. 0: any.")
      .range(0, 1e30);
  schedule.declare(section.section("schedule", "How the rate changes.", "type"));
  average.declare(section.section(
      "average", "Save and evaluate the [mean of recent weights](optimizers.md#model-averaging).",
      "rate"));
}

void Optimizer::resolve(const config::Value& source) {
  if (facts_of(rule).momentum > 0) momentum = momentum.value_or(facts_of(rule).momentum);
  if (rule != Rule::kLars && epsilon.value_or(1) < 1e-30) {
    source["epsilon"].fail(fmt::format("type {} would divide by zero; give a value from 1e-30 to 1",
                                       facts_of(rule).name));
  }
  if (clip_norm.value_or(0) > 0 && clip_global_norm.value_or(0) > 0) {
    source.fail("both clip_norm and clip_global_norm apply here; set one of them to 0");
  }
  if (schedule.end_rate > learning_rate) {
    source.fail(
        fmt::format("schedule.end_rate is {}, and learning_rate only {}; lower end_rate, or give "
                    "these parameters a schedule of their own",
                    schedule.end_rate, learning_rate));
  }
  schedule.check(source["schedule"]);
  average.check(source["average"]);
}

Optimizer Optimizer::overridden(const config::Value& map) const {
  const auto read_over = [&](Optimizer optimizer) {
    if (!map["schedule"].is_null()) optimizer.schedule = {};
    if (!map["average"].is_null()) optimizer.average = {};
    config::Section section;
    optimizer.declare(section);
    section.read(map.is_scalar() ? config::Value::map().set("type", map) : map);
    return optimizer;
  };
  Optimizer merged = read_over(*this);
  if (merged.rule != rule) {
    const bool keeps_penalties = rule != Rule::kFtrl && merged.rule != Rule::kFtrl;
    merged = read_over({.learning_rate = learning_rate,
                        .rate_multiplier = rate_multiplier,
                        .l1 = keeps_penalties ? l1 : std::nullopt,
                        .l2 = keeps_penalties ? l2 : std::nullopt,
                        .clip_value = clip_value,
                        .clip_norm = clip_norm,
                        .clip_global_norm = clip_global_norm,
                        .schedule = schedule,
                        .average = average,
                        .frozen = frozen});
  }
  if (merged.schedule.values && !map["learning_rate"].is_null()) {
    map["learning_rate"].fail(
        "schedule.values sets the rate, so this has no effect; use rate_multiplier, or "
        "schedule.factors");
  }
  merged.resolve(map);
  return merged;
}

size_t Optimizer::state_size() const {
  return rule_planes(*this) + (averages() ? kAveragingPlanes : 0);
}

size_t Optimizer::row_state_size(size_t width) const {
  return state_size() * width + (is_row_wise() ? 1 : 0);
}

Update Optimizer::update(uint64_t count, double examples, std::optional<double> scheduled) const {
  if (frozen) return {};
  const RuleFacts& facts = facts_of(rule);
  const auto narrow = [](double number) { return static_cast<float>(number); };
  const double rate = scheduled.value_or(learning_rate) * rate_multiplier.value_or(1);
  Update u{.formula = is_row_wise() ? Formula::kSgd : facts.formula,
           .rule_planes = rule_planes(*this),
           .factors = {takes_sum ? 1 : 1 / narrow(examples)},
           .in_global_norm = clips_global_norm(),
           .l1 = narrow(l1.value_or(0)),
           .l2 = narrow(l2.value_or(0)),
           .nesterov = nesterov,
           .centered = centered,
           .row_wise = is_row_wise(),
           .rate = narrow(rate),
           .decay1 = narrow(momentum.value_or(facts.momentum)),
           .epsilon = narrow(epsilon.value_or(facts.epsilon)),
           .weight_decay = narrow(weight_decay.value_or(facts.weight_decay)),
           .lars_coeff = narrow(lars_coeff),
           .power = narrow(-lr_power),
           .averages = averages()};
  if (has_moments(rule)) set_moments(*this, count, rate, u);
  if (has_rho(rule)) {
    u.decay2 = narrow(rho);
    u.gain2 = narrow(1 - rho);
  }
  if (rule == Rule::kFtrl) {
    constexpr float kLeastPenalty = 1e-10F;  // The divisor is then never 0.
    u.ftrl_l1 = u.rate * (std::exchange(u.l1, 0) + kLeastPenalty);
    u.ftrl_l2 = std::max(FLT_MIN, u.rate * (std::exchange(u.l2, 0) + kLeastPenalty));
    if (u.rate == 0) u.formula = Formula::kStill;
  }
  if (clip_value.value_or(0) > 0) u.clip_value = narrow(*clip_value);
  u.adjusts = u.clip_value < FLT_MAX || u.l1 > 0 || u.l2 > 0;
  return u;
}

const char* Optimizer::rule_name() const {
  return facts_of(rule).name;
}

std::string Optimizer::describe() const {
  if (frozen) return "frozen";
  Optimizer copy = *this;
  config::Section section;
  copy.declare(section);
  config::Value written = section.write();
  if (schedule == Schedule()) written.take("schedule");
  return config::to_line(written);
}

}  // namespace flotilla::optim
