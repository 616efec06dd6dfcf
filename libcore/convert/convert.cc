#include "convert/convert.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "config/prototext.h"
#include "config/yaml.h"
#include "convert/conversion.h"
#include "roles/job/strategy.h"

namespace flotilla::convert {
namespace {

using config::Value;

bool has_any(const Value& message, const char* names) {
  return std::ranges::any_of(split(names, ' '),
                             [&](const std::string& name) { return !message[name].is_null(); });
}

bool is_strategy(const Value& message) {
  roles::Strategy strategy;
  config::Section section;
  strategy.declare(section);
  const Value known = section.write();
  return std::ranges::any_of(message.names, [&](const std::string& name) {
    return !known[name].is_null() || name == "a_sync" || name.ends_with("_configs") ||
           name == "build_strategy" || name == "execution_strategy" ||
           name.find("hierarchical") != std::string::npos;
  });
}

Conversion convert_message(const Value& message) {
  if (has_any(message, "optimizer lr_policy const_lr linear_lr sgd adadelta adagrad adam"))
    return from_go(message);
  if (has_any(message, "learning_rate learning_method opt_config model_config parameters name"))
    return from_v1(message);
  if (is_strategy(message)) return from_strategy(message);
  message.fail(
      "this has no field of an OptimizationConfig, a ParameterConfig, an OptimizerConfig or a "
      "DistributedStrategy");
}

// Reads the optimizers as a job would.
void check_result(const Value& job, const std::string& file) try {
  const Value read = config::parse_yaml(config::to_yaml(job), "its YAML");
  const optim::Optimizer common = optim::Optimizer().overridden(read["optimizer"]);
  for (const Value& rule : read["parameters"].items) common.overridden(rule["optimizer"]);
} catch (const InputError& error) {
  throw InputError("{} has a value that no job can have: {}", file, error.what());
}

}  // namespace

void convert(const std::string& file) {
  Conversion result = convert_message(config::load_prototext(file));
  check_result(result.job, file);
  std::string text;
  if (!result.job["parameters"].is_null())
    text = "# Change the names under `parameters` to the model's, which `ms-sched check` lists.\n";
  for (const std::string& note : result.notes) {
    log::warning("not exact: {}", note);
    text += fmt::format("# Not exact: {}\n", printable(note));
  }
  print(text + config::to_yaml(result.job));
}

}  // namespace flotilla::convert
