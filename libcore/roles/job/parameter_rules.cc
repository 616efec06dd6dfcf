#include "roles/job/parameter_rules.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "config/section.h"
#include "config/yaml.h"

namespace flotilla::roles {
namespace {

void declare_initializer(config::Section& section, Initializer& initializer) {
  section
      .choice("type", initializer.type, {"uniform", "normal", "constant"},
              "How they are drawn. Unset: as the layer draws them.")
      .no_default();
  section
      .add("scale", initializer.scale,
           "The bound, the standard deviation or the constant. Unset: the layer's own.")
      .range(-1e30, 1e30)
      .no_default();
}

struct Rule {
  enum class Kind { kAny, kSparse, kDense };

  void declare(config::Section& section) {
    section.add("name", name, "Selects by a glob, such as `hidden*.weight`. `check` lists names.");
    section.choice("kind", kind, {"any", "sparse", "dense"}, "Selects tables, or all the rest.");
    section.add("optimizer", optimizer,
                "Keys of [`optimizer`](#optimizer). Another `type` inherits only the keys that "
                "every rule has.");
    section.add("frozen", frozen, "They keep their first values, and have no state.");
    section
        .choice("home", home, {"pservers", "workers"},
                "Where dense parameters live in a synchronous job. Unset: as `strategy.mode` says.")
        .no_default();
    declare_initializer(section.section("initializer", "The first values."), initializer);
    section.add(
        "vectors", vectors,
        "[Pretrained vectors](warm-start.md#pretrained-vectors) for the rows that they have: "
        "a file, a folder or a glob.");
    const auto has_vectors = [this] { return !vectors.empty(); };
    section.add("vector_keys", vector_keys, "The keys of the rows of a `.npy` file.")
        .only_with("`vectors`", has_vectors);
    section
        .choice("vector_format", vector_format, flotilla::vectors::format_names(),
                "What the files are.")
        .only_with("`vectors`", has_vectors);
  }

  bool selects(const Parameter& parameter) const {
    if (kind != Kind::kAny && parameter.sparse != (kind == Kind::kSparse)) return false;
    return !name || *name == parameter.name ||
           ::fnmatch(name->c_str(), parameter.name.c_str(), 0) == 0;
  }

  std::optional<std::string> name;
  Kind kind = Kind::kAny;
  config::Value optimizer;
  std::optional<bool> frozen;
  Home home = Home::kShards;
  Initializer initializer;
  config::Paths vectors;
  config::Paths vector_keys;
  vectors::Format vector_format = vectors::Format::kAuto;
};

void apply_rule(const config::Value& source, Layout& layout,
                std::vector<optim::Optimizer>& optimizers) {
  Rule rule;
  config::Section section;
  rule.declare(section);
  section.read(source);
  if (!rule.name && source["kind"].is_null()) source.fail("select parameters by name or by kind");
  if (rule.optimizer.is_null() && source["initializer"].is_null() && source["home"].is_null() &&
      !rule.frozen && rule.vectors.empty()) {
    source.fail("it sets nothing; give it an optimizer, an initializer, vectors, a home or frozen");
  }

  if (rule.frozen.value_or(false) && !rule.optimizer.is_null())
    source["optimizer"].fail("frozen parameters have no optimizer; remove one of the two");

  bool has_selected = false;
  std::vector<std::string> passed_over;
  for (size_t p = 0; p < layout.parameters.size(); ++p) {
    Parameter& parameter = layout.parameters[p];
    const bool is_out_of_reach = parameter.statistic && !rule.frozen && source["home"].is_null();
    if (!rule.selects(parameter) || is_out_of_reach) {
      if (!is_out_of_reach) passed_over.push_back(parameter.name);
      continue;
    }
    has_selected = true;
    if (!source["home"].is_null()) parameter.home = rule.home;
    if (parameter.sparse && parameter.home == Home::kWorkers) {
      source["home"].fail(fmt::format(
          "{} is a table, and lives in shards; select kind: dense, or run collective mode with no "
          "pservers to have workers host the shards",
          quote(parameter.name)));
    }
    if (!parameter.statistic) optimizers[p] = optimizers[p].overridden(rule.optimizer);
    optimizers[p].frozen = rule.frozen.value_or(optimizers[p].frozen);
    if (parameter.statistic) continue;
    config::Section initializer;
    declare_initializer(initializer, parameter.initializer);
    initializer.read(source["initializer"]);
    if (parameter.initializer.type != Initializer::Type::kConstant &&
        parameter.initializer.scale == 0) {
      source["initializer"].fail(fmt::format(
          "the scale of {} is 0, so nothing would be drawn; give a scale, or type constant",
          quote(parameter.name)));
    }
  }
  if (!has_selected) {
    source.fail("it selects no parameter of the model" +
                (rule.name ? suggest(*rule.name, passed_over) : "; remove it"));
  }
}

}  // namespace

std::vector<optim::Optimizer> apply_rules(const config::Value& rules,
                                          const optim::Optimizer& standard, Layout& layout) {
  if (!rules.is_null() && !rules.is_list()) {
    rules.fail("expected a list, such as [{kind: sparse, optimizer: {type: adagrad}}]");
  }
  std::vector<optim::Optimizer> optimizers(layout.parameters.size(), standard);
  for (size_t p = 0; p < optimizers.size(); ++p) {
    if (const std::optional<Statistic>& own = layout.parameters[p].statistic)
      optimizers[p] = {.rule = optim::Rule::kSgd,
                       .learning_rate = own->rate / static_cast<double>(own->uses),
                       .takes_sum = own->is_total};
  }
  for (const config::Value& rule : rules.items) apply_rule(rule, layout, optimizers);
  bool is_asked = false;
  for (size_t p = 0; p < optimizers.size(); ++p) {
    is_asked |= optimizers[p].is_row_wise();
    if (!layout.parameters[p].sparse) optimizers[p].row_wise.reset();
  }
  if (is_asked && std::ranges::none_of(optimizers, &optim::Optimizer::is_row_wise))
    throw InputError("optimizer.row_wise is for tables, and no table has it; remove it");
  return optimizers;
}

std::vector<Pretrained> settle_pretrained(config::Value& rules, const Layout& layout) {
  std::vector<Pretrained> all;
  for (config::Value& source : rules.items) {
    Rule rule;
    config::Section section;
    rule.declare(section);
    section.read(source);
    if (rule.vectors.empty()) continue;
    if (rule.vectors.size() > 1 || rule.vector_keys.size() > 1)
      source["vectors"].fail("give one path, which may be a folder or a glob");
    const vectors::Source files{
        rule.vectors[0], rule.vector_keys.empty() ? "" : rule.vector_keys[0], rule.vector_format};
    for (size_t p = 0; p < layout.parameters.size(); ++p) {
      if (!rule.selects(layout.parameters[p])) continue;
      if (!layout.parameters[p].sparse)
        source["vectors"].fail(
            fmt::format("{} is dense; select only tables, such as embedding.item",
                        quote(layout.parameters[p].name)));
      all.push_back({p, files});
    }
    source.set("vectors", config::Value::string(files.path));
    if (!files.keys.empty()) source.set("vector_keys", config::Value::string(files.keys));
  }
  return all;
}

std::string describe(Initializer initializer) {
  config::Section section;
  declare_initializer(section, initializer);
  return config::to_line(section.write());
}

std::string describe(Home home) {
  return home == Home::kWorkers ? "workers" : "pservers";
}

config::Value without_homes(const config::Value& rules) {
  config::Value kept;
  for (const config::Value& rule : rules.items) {
    if (rule["optimizer"].is_null() && rule["initializer"].is_null() && rule["frozen"].is_null() &&
        rule["vectors"].is_null())
      continue;
    kept.kind = config::Value::Kind::kList;
    config::Value& copy = kept.items.emplace_back();
    for (const std::string& name : rule.names) {
      if (name != "home") copy.set(name, rule[name]);
    }
  }
  return kept;
}

std::string rule_reference() {
  Rule rule;
  config::Section section;
  rule.declare(section);
  return section.reference("parameters.");
}

}  // namespace flotilla::roles
