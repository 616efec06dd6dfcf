// The Go pserver's OptimizerConfig.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "convert/conversion.h"

namespace flotilla::convert {
namespace {

using config::Value;

// An enum is written by its name or by its number.
size_t take_enum(Value& message, const char* field, const std::vector<std::string>& names,
                 int first) {
  const Value value = message.take(field);
  if (value.is_null()) return 0;
  for (size_t i = 0; i < names.size(); ++i) {
    if (equal_ignoring_case(value.text, names[i]) ||
        value.text == std::to_string(first + static_cast<int>(i)))
      return i;
  }
  value.fail(fmt::format("unknown value {}{}", quote(value.text), suggest(value.text, names)));
}

// The old policy counts its updates from 1.
void convert_go_rate(Value& message, Value& optimizer, Conversion& result) {
  const bool is_linear = take_enum(message, "lr_policy", {"Const", "Linear"}, 0) == 1;
  Value policy = message.take(is_linear ? "linear_lr" : "const_lr");
  const double rate = take<double>(policy, "learning_rate").value_or(1);
  const Value slope_field = policy["lr_decay_a"];
  const double slope = is_linear ? take<double>(policy, "lr_decay_a").value_or(0) : 0;
  const double floor = is_linear ? take<double>(policy, "lr_decay_b").value_or(0) : 0;
  if (slope < 0) slope_field.fail("a rate that rises without end cannot be converted");
  set_number(optimizer, "learning_rate", std::max(rate - slope, floor));
  if (Value schedule = linear_schedule(rate - slope, slope, floor, "steps"); !schedule.is_null())
    optimizer.set("schedule", std::move(schedule));
  result.note_rest(policy);
}

void convert_go_adam(Value& settings, Value& optimizer, Conversion& result) {
  for (const auto& [old, key] : {std::pair{"beta_1", "beta1"}, {"beta_2", "beta2"}}) {
    const std::optional<double> beta = take<double>(settings, old);
    if (beta) set_number(optimizer, key, *beta);
    if (!beta)
      result.note(settings,
                  fmt::format("{} is not given, and has no default; {} has Flotilla's", old, key));
  }
  set_unless_zero(optimizer, "epsilon",
                  std::sqrt(std::max(0.0, take<double>(settings, "epsilon").value_or(0))));
  result.note(settings, kEpsilonInRoot);
  result.note(settings, kEpsilonBeforeCorrection);
}

}  // namespace

Conversion from_go(Value message) {
  Conversion result;
  const std::vector<std::string> rules{"SGD", "Adadelta", "Adagrad", "Adam"};
  const std::string rule = lowercase(rules[take_enum(message, "optimizer", rules, 1)]);
  Value settings = message.take(rule);
  if (settings.is_null()) settings.place = message.place;
  Value optimizer = Value::map().set("type", Value::string(rule));
  convert_go_rate(message, optimizer, result);
  set_unless_zero(optimizer, "l2", take<double>(settings, "decay"));
  if (rule == "sgd") {
    const double momentum = take<double>(settings, "momentum").value_or(0);
    const bool nesterov = take<bool>(settings, "nesterov").value_or(false);
    set_unless_zero(optimizer, "momentum", momentum);
    if (momentum != 0) optimizer.set("type", Value::string("momentum"));
    if (momentum != 0 && nesterov) optimizer.set("nesterov", config::encode(true));
    if (momentum != 0 && !optimizer["schedule"].is_null()) result.note(settings, kRateInVelocity);
  } else if (rule == "adadelta") {
    set_number(optimizer, "rho", take<double>(settings, "rho").value_or(0.9));
    set_number(optimizer, "epsilon", take<double>(settings, "epsilon").value_or(1e-5));
  } else if (rule == "adagrad") {
    set_number(optimizer, "epsilon",
               std::sqrt(std::abs(take<double>(settings, "epsilon").value_or(1e-5))));
    result.note(settings, kEpsilonInRoot);
    result.note(
        settings,
        "the Go pserver adds Adagrad's step to the weights by mistake; Flotilla subtracts it");
  } else {
    convert_go_adam(settings, optimizer, result);
  }
  if (rule != "sgd" && !optimizer["l2"].is_null())
    result.note(settings, "decay becomes l2, which joins the gradient before the rule scales that");
  for (const char* key : {"clip_norm", "clip_value"}) {
    if (const Value clip = message.take(key); !clip.is_null())
      result.note(
          clip,
          fmt::format("the Go pserver never read it, so it is left out; to clip, set optimizer.{}",
                      key));
  }
  result.note_rest(settings);
  result.note_rest(message);
  result.job.set("optimizer", std::move(optimizer));
  return result;
}

}  // namespace flotilla::convert
