#include "optim/large_batch.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "config/section.h"

namespace flotilla::optim {
namespace {

constexpr const char* kExcluded = "exclude_from_weight_decay";

void declare_switch(config::Section& section, const std::string& name, LargeBatch::Switch& own) {
  section.add(name + "_weight_decay", own.weight_decay, "As `optimizer.weight_decay`.")
      .range(0, 1e6);
  section.add(kExcluded, own.excluded, "Parameters whose name holds any of these have no decay.");
}

// Returns the parameters that it has switched.
std::vector<size_t> switch_rule(const LargeBatch::Switch& own, Rule from, Rule to,
                                const config::Value& strategy, const Layout& layout,
                                std::vector<Optimizer>& optimizers) {
  const std::string name = Optimizer{to}.rule_name();
  const config::Value& configs = strategy[name + "_configs"];
  const auto is_given = [](const config::Value& value) { return !value.is_null(); };
  if (!own.is_on && std::ranges::any_of(configs.items, is_given))
    configs.fail(fmt::format("strategy.{0} is off; set {0}: true, or remove this", name));
  if (!own.is_on) return {};

  std::vector<size_t> switched;
  for (size_t p = 0; p < optimizers.size(); ++p) {
    if (optimizers[p].rule != from || optimizers[p].frozen) continue;
    if (optimizers[p].nesterov) strategy[name].fail("LARS has no optimizer.nesterov; remove one");
    optimizers[p].rule = to;
    optimizers[p].weight_decay = own.weight_decay;
    switched.push_back(p);
  }
  if (switched.empty()) {
    strategy[name].fail(fmt::format(
        "it replaces optimizer.type {0}, which no parameter has ({1} has {2}); set "
        "that type to {0}, or remove this",
        Optimizer{from}.rule_name(), layout.parameters.back().name, optimizers.back().rule_name()));
  }
  for (const std::string& part : own.excluded.value_or(std::vector<std::string>())) {
    bool is_found = false;
    for (const size_t p : switched) {
      if (layout.parameters[p].name.find(part) == std::string::npos) continue;
      optimizers[p].weight_decay = 0;
      is_found = true;
    }
    if (is_found) continue;
    configs[kExcluded].fail(fmt::format(
        "no parameter under {} has {} in its name; `check` lists the names", name, quote(part)));
  }
  return switched;
}

}  // namespace

void LargeBatch::declare(config::Section& section) {
  section.add("lars", lars.is_on, "LARS for every parameter whose rule is `momentum`.");
  section.add("lamb", lamb.is_on, "LAMB for every parameter whose rule is `adam`.");
  config::Section& inner = section.section("lars_configs", "The settings of `lars`.");
  inner.add("lars_coeff", lars_coeff, "As `optimizer.lars_coeff`.").range(0, 1e6);
  inner.add("epsilon", lars_epsilon, "As `optimizer.epsilon`.").range(0, 1);
  declare_switch(inner, "lars", lars);
  declare_switch(section.section("lamb_configs", "The settings of `lamb`."), "lamb", lamb);
}

void LargeBatch::apply(const config::Value& source, const Layout& layout,
                       std::vector<Optimizer>& optimizers) const {
  if (lars.is_on && lamb.is_on) source["lamb"].fail("strategy.lars is on too; keep one of them");
  switch_rule(lamb, Rule::kAdam, Rule::kLamb, source, layout, optimizers);
  for (const size_t p :
       switch_rule(lars, Rule::kMomentum, Rule::kLars, source, layout, optimizers)) {
    optimizers[p].lars_coeff = lars_coeff.value_or(optimizers[p].lars_coeff);
    optimizers[p].epsilon = lars_epsilon;
  }
}

}  // namespace flotilla::optim
