// Paddle V1's OptimizationConfig and ParameterConfig, bare or within a TrainerConfig.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "convert/conversion.h"

namespace flotilla::convert {
namespace {

using config::Value;

// "n1:r1,n2:r2", in which a factor holds up to and including its n.
void convert_pieces(const Value& arguments, const Value& where, Value& schedule) {
  std::vector<int64_t> boundaries;
  std::vector<double> factors;
  for (const std::string& piece : split(arguments.text, ',')) {
    const std::vector<std::string> parts = split(piece, ':');
    const auto end = parts.size() == 2 ? parse_integer(trim(parts[0])) : std::nullopt;
    const auto factor = parts.size() == 2 ? parse_number(trim(parts[1])) : std::nullopt;
    if (!end || !factor || *end == INT64_MAX) {
      (arguments.is_null() ? where : arguments)
          .fail("give learning_rate_args as pieces, such as \"1000:1.0,2000:0.5\"");
    }
    boundaries.push_back(*end + 1);
    factors.push_back(*factor);
  }
  factors.size() == 1 ? factors.push_back(factors[0]) : boundaries.pop_back();
  schedule.set("boundaries", config::encode(boundaries)).set("factors", config::encode(factors));
}

// Null if the rate is constant.
Value convert_v1_schedule(Value& message, double& rate) {
  const Value field = message.take("learning_rate_schedule");
  const Value arguments = message.take("learning_rate_args");
  const std::string name = field.is_null() ? "constant" : field.text;
  const double a = take<double>(message, "learning_rate_decay_a").value_or(0);
  const double b = take<double>(message, "learning_rate_decay_b").value_or(0);
  const auto start = [&](const char* type,
                         std::initializer_list<std::pair<const char*, double>> numbers) {
    Value schedule = Value::map().set("type", Value::string(type));
    schedule.set("unit", Value::string(name == "pass_manual" ? "epochs" : "samples"));
    for (const auto& [key, number] : numbers) set_number(schedule, key, number);
    return schedule;
  };
  if (name == "constant" || (name == "poly" && (a == 0 || b == 0))) return {};
  if (name == "poly") return start("inverse_time", {{"decay_rate", a}, {"power", b}});
  if (name == "caffe_poly") return start("polynomial", {{"length", a}, {"power", b}});
  if (name == "exp" || name == "discexp")
    return start("exponential", {{"decay_rate", a}, {"period", b}})
        .set("staircase", config::encode(name != "exp"));
  if (name == "linear" && a < 0) field.fail("a rate that rises without end cannot be converted");
  if (name == "linear") return linear_schedule(rate = std::max(rate, b), a, b, "samples");
  if (name != "manual" && name != "pass_manual") {
    field.fail(fmt::format(
        "unknown value {}{}", quote(name),
        suggest(name,
                split("constant poly caffe_poly exp discexp linear manual pass_manual", ' '))));
  }
  Value schedule = start("piecewise", {});
  convert_pieces(arguments, field, schedule);
  return schedule;
}

// A dump has the fields of every method, and those of the others never had an effect.
void convert_v1_method(Value& message, Value& optimizer, Conversion& result) {
  const Value field = message.take("learning_method");
  const std::string method = field.is_null() ? "momentum" : field.text;
  const double epsilon = take<double>(message, "ada_epsilon").value_or(1e-6);
  const double rho = take<double>(message, "ada_rou").value_or(0.95);
  const double beta1 = take<double>(message, "adam_beta1").value_or(0.9);
  const double beta2 = take<double>(message, "adam_beta2").value_or(0.999);
  const double adam_epsilon = take<double>(message, "adam_epsilon").value_or(1e-8);
  const std::vector<std::string> methods =
      split("momentum adagrad decayed_adagrad adadelta rmsprop adam adamax", ' ');
  if (std::ranges::count(methods, method) == 0)
    field.fail(fmt::format("{} has no rule here{}", quote(method), suggest(method, methods)));
  optimizer.set("type", Value::string(method == "momentum" ? "sgd" : method));
  if (method == "momentum") return;
  if (method.starts_with("adam")) {
    set_number(optimizer, "beta1", beta1);
    set_number(optimizer, "beta2", beta2);
    set_number(optimizer, "epsilon", adam_epsilon);
    if (method == "adam") result.note(field, kEpsilonBeforeCorrection);
    return;
  }
  if (method != "adagrad") set_number(optimizer, "rho", rho);
  if (method == "rmsprop") optimizer.set("centered", config::encode(true));
  set_number(optimizer, "epsilon",
             method.ends_with("adagrad") ? std::sqrt(std::abs(epsilon)) : epsilon);
  if (method.ends_with("adagrad")) result.note(field, kEpsilonInRoot);
}

void convert_optimization(Value& message, Conversion& result) {
  Value optimizer;
  convert_v1_method(message, optimizer, result);
  if (message["learning_rate"].is_null())
    message.fail("an OptimizationConfig needs a learning_rate" +
                 (message.names.empty() ? "" : ", and this has only " + join(message.names)));
  double rate = take<double>(message, "learning_rate").value_or(0);
  Value schedule = convert_v1_schedule(message, rate);
  set_number(optimizer, "learning_rate", rate);
  if (!schedule.is_null()) optimizer.set("schedule", std::move(schedule));
  set_unless_zero(optimizer, "clip_value", take<double>(message, "gradient_clipping_threshold"));
  const double longest = std::min(1e15, take<double>(message, "max_average_window").value_or(1e15));
  if (const double share = take<double>(message, "average_window").value_or(0); share > 0) {
    Value& average = optimizer.entry("average");
    set_number(average, "rate", std::min(1.0, share));
    average.set("min_window", config::encode(static_cast<int64_t>(std::clamp(longest, 1.0, 1e4))));
    average.set("max_window", config::encode(static_cast<int64_t>(std::max(longest, 1.0))));
  }
  if (const Value algorithm = message.take("algorithm"); algorithm.text == "async_sgd") {
    result.job.entry("strategy")
        .set("mode", Value::string("ps"))
        .set("sync", config::encode(false));
  } else if (algorithm.text == "sgd") {
    result.job.entry("strategy").set("sync", config::encode(true));
  } else if (!algorithm.is_null()) {
    algorithm.fail("only sgd and async_sgd can be converted");
  }
  result.job.set("optimizer", std::move(optimizer));
  if (const auto batch = take<int64_t>(message, "batch_size"))
    result.job.entry("trainer").set("batch_size", config::encode(*batch));
  result.note_rest(message);
}

void convert_initializer(Value& message, Value& rule, Conversion& result) {
  const Value mean_field = message["initial_mean"];
  const double mean = take<double>(message, "initial_mean").value_or(0);
  const std::optional<double> given = take<double>(message, "initial_std");
  const bool is_uniform = take<int64_t>(message, "initial_strategy") == 1;
  if (!given && mean_field.is_null()) return;
  const double spread = given.value_or(0.01);
  const char* drawn = is_uniform ? "uniform" : "normal";
  set_number(rule.entry("initializer").set("type", Value::string(spread == 0 ? "constant" : drawn)),
             "scale", spread == 0 ? mean : spread);
  if (spread != 0 && mean != 0) result.note(mean_field, "first values are drawn around 0 here");
}

// Each parameter starts from the common optimizer, so nothing of one reaches the next.
void convert_parameter(Value message, Conversion& result) {
  const std::optional<std::string> name = take<std::string>(message, "name");
  if (!name) message.fail("a ParameterConfig needs a name");
  const Value common = result.job["optimizer"];
  Value optimizer;
  const Value momentum_field = message["momentum"];
  if (const double momentum = take<double>(message, "momentum").value_or(0); momentum != 0) {
    if (common.is_null() || common["type"].text == "sgd") {
      set_number(optimizer.set("type", Value::string("momentum")), "momentum", momentum);
      if (!common["schedule"].is_null()) result.note(momentum_field, kRateInVelocity);
    } else if (common["type"].text == "rmsprop") {
      set_number(optimizer, "momentum", momentum);
    } else {
      result.note(momentum_field,
                  fmt::format("{} has no momentum here, so it is left out", common["type"].text));
    }
  }
  if (const double multiplier = take<double>(message, "learning_rate").value_or(1); multiplier != 1)
    set_number(optimizer, "rate_multiplier", multiplier);
  const Value decay_field = message["decay_rate"];
  set_unless_zero(optimizer, "l2", take<double>(message, "decay_rate"));
  if (!optimizer["l2"].is_null() && !common.is_null() && common["type"].text != "sgd")
    result.note(decay_field, "it becomes l2, which joins the gradient before the rule scales that");
  const Value l1_field = message["decay_rate_l1"];
  set_unless_zero(optimizer, "l1", take<double>(message, "decay_rate_l1"));
  if (!optimizer["l1"].is_null())
    result.note(l1_field,
                "it becomes l1, which joins the gradient and leaves no exact zeros; ftrl does");
  set_unless_zero(optimizer, "clip_value", take<double>(message, "gradient_clipping_threshold"));

  Value rule = Value::map().set("name", Value::string(*name));
  if (!optimizer.is_null()) rule.set("optimizer", std::move(optimizer));
  if (take<bool>(message, "is_static").value_or(false)) rule.set("frozen", config::encode(true));
  convert_initializer(message, rule, result);
  for (const char* of_the_model : {"size", "dims", "para_id"}) message.take(of_the_model);
  result.note_rest(message);
  if (rule.names.size() == 1) return;
  Value& rules = result.job.entry("parameters");
  rules.kind = Value::Kind::kList;
  rules.items.push_back(std::move(rule));
}

}  // namespace

Conversion from_v1(Value message) {
  Conversion result;
  if (!message["name"].is_null()) {
    convert_parameter(std::move(message), result);
    return result;
  }
  Value model = message.take("model_config");
  std::vector<Value> parameters;
  for (Value* holder : {&message, &model})
    if (const Value listed = holder->take("parameters"); !listed.is_null())
      for (const Value& each : listed.is_list() ? listed.items : std::vector{listed})
        parameters.push_back(each);
  if (Value inner = message.take("opt_config"); !inner.is_null()) {
    convert_optimization(inner, result);
    result.note_rest(message);
  } else if (!message.names.empty()) {
    convert_optimization(message, result);
  }
  for (Value& parameter : parameters) convert_parameter(std::move(parameter), result);
  result.note_rest(model);
  return result;
}

}  // namespace flotilla::convert
