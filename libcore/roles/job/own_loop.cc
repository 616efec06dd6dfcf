#include "roles/job/own_loop.h"

#include <algorithm>

#include "base/text.h"
#include "config/yaml.h"
#include "roles/job/conflicts.h"
#include "roles/job/table_rules.h"

namespace flotilla::roles {
namespace {

using config::Value;

struct Declaration {
  enum class Kind { kSparse, kDense };

  void declare(config::Section& section) {
    section.add("name", name, "Letters, digits, and `_`, `-`, `.` and `/`.");
    section.choice("kind", kind, {"sparse", "dense"}, "A table, or a dense parameter.");
    section.add("shape", shape, "Of a table's row, which has one size, or of the whole.")
        .range(1, 1 << 30);
    section.add("optimizer", optimizer, "As in an [override](#parameters).");
    section.add("initializer", initializer,
                "The same. Unset: uniform in ±0.01 for a table, and otherwise zeros.");
  }

  std::string name;
  Kind kind = Kind::kSparse;
  std::vector<int64_t> shape;
  Value optimizer;
  Value initializer;
};

bool is_parameter_name(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./").find(static_cast<char>(c)) != std::string::npos;
  });
}

// Each table has one parameter and one column, both of its name.
void add_declared(const Value& entry, Layout& layout, graph::Signature& signature) {
  constexpr double kMostRowFloats = 65536;
  constexpr double kMostDenseFloats = 1ULL << 32;
  Declaration own;
  config::Section section;
  own.declare(section);
  section.read(entry);
  if (!is_parameter_name(own.name))
    entry.fail(fmt::format("the name {} will not do; use letters, digits, '_', '-', '.' and '/'",
                           quote(own.name)));
  if (std::ranges::count(layout.parameters, own.name, &Parameter::name) > 0)
    entry.fail(fmt::format("{} is declared twice; give each its own name", quote(own.name)));
  const bool is_dense = own.kind == Declaration::Kind::kDense;
  double floats = 1;
  for (const int64_t size : own.shape) floats *= static_cast<double>(size);
  if (is_dense ? floats > kMostDenseFloats : own.shape.size() != 1 || floats > kMostRowFloats)
    entry["shape"].fail(is_dense ? "it has over 4 billion values; make it a table"
                                 : "a table has one width, of at most 65,536");
  if (is_dense) return void(layout.add_dense(own.name, {own.shape.begin(), own.shape.end()}, {}));
  layout.tables.push_back({own.name, {layout.sparse_columns++}});
  layout.add_sparse(own.name, layout.tables.size() - 1, static_cast<size_t>(own.shape[0]),
                    {Initializer::Type::kUniform, 0.01});
  signature.sparse_columns.push_back(own.name);
  signature.tables.push_back(own.name);
}

// The job's own overrides come last, and so have the last word.
Value rules_of(const Job& job) {
  if (!job.parameters.is_null() && !job.parameters.is_list()) return job.parameters;
  Value rules = Value::list();
  for (Value entry : job.declared.items) {
    if (entry["optimizer"].is_null() && entry["initializer"].is_null()) continue;
    entry.take("shape");
    rules.items.push_back(std::move(entry));
  }
  std::ranges::copy(job.parameters.items, std::back_inserter(rules.items));
  return rules;
}

void refuse_other_keys(const Job& job, const Value& source) {
  constexpr const char* kWhy = "this does not apply where a program owns the loop; remove it";
  const Value kept = own_loop_keys(source);
  for (const std::string& section : source.names) {
    if (section == "optimizer" || section == "parameters") continue;
    for (const std::string& key : source[section].names) {
      if (!source[section][key].is_null() && kept[section][key].is_null())
        source[section][key].fail(kWhy);
    }
  }
  if (job.strategy.is_heter() || job.strategy.step.pipelines) source["strategy"]["mode"].fail(kWhy);
  for (const Value& rule : job.parameters.items) {
    if (!rule["home"].is_null()) rule["home"].fail(kWhy);
  }
}

void refuse_endless(const Job& job, const Value& source) {
  if (job.shrinks() && !job.trainer.shrink_every)
    source["tables"].fail(
        "a program's loop has no epochs at whose ends rows could expire; set trainer.shrink_every");
  if (std::ranges::any_of(job.policies, &table::Policy::keep_keys))
    source["tables"].fail("a program's ids are their own keys; remove keep_keys");
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    if (job.optimizers[p].schedule.needs_horizon())
      throw InputError(
          "the schedule of {} needs to know when a program's loop ends; give it a `length`, and "
          "the unit `steps`",
          quote(job.layout.parameters[p].name));
  }
}

}  // namespace

Value own_loop_keys(const Value& job) {
  Value kept = Value::map();
  for (const auto& [section, keys] :
       {std::pair{"strategy", "mode enable_ps sync async"},
        {"model", "declared"},
        {"trainer", "own_loop lanes seed thread_num shrink_every"},
        {"checkpoint", "every_steps every_seconds keep_last at_end"}}) {
    for (const std::string& key : split(keys, ' ')) {
      if (!job[section][key].is_null()) kept.entry(section).set(key, job[section][key]);
    }
  }
  for (const char* section : {"optimizer", "parameters", "tables", "cluster"})
    kept.set(section, job[section]);
  return kept;
}

// To the scheduler such a job is one that streams: a lane that has ended takes empty steps.
void settle_own_loop(Job& job, const Value& source) {
  refuse_other_keys(job, source);
  if (!job.declared.is_null() && (!job.declared.is_list() || job.declared.items.empty()))
    job.declared.fail("expected a list, such as [{name: item, shape: [16]}]");
  job.data.stream = true;
  job.data.tasks.emplace_back();
  graph::Signature signature;
  for (const Value& entry : job.declared.items) add_declared(entry, job.layout, signature);
  job.layout.most_items = kMostIdsInCall / job.trainer.lane_batch(1);
  for (const std::string& name : signature.tables)
    job.data.described[lowercase(name)] = {.name = name, .hash = false};
  job.graph = std::make_shared<graph::Graph>(job.layout, signature);
  if (job.is_open()) return;
  job.optimizers = apply_rules(rules_of(job), job.optimizer, job.layout);
  job.pretrained = settle_pretrained(job.parameters, job.layout);
  job.policies = apply_table_rules(job.tables, signature, job.layout);
  refuse_endless(job, source);
  check_conflicts(job, source);
}

Value declaring(Value declared) {
  Value job = Value::map();
  job.entry("model").set("declared", std::move(declared));
  job.entry("trainer").set("own_loop", config::encode(true));
  return job;
}

void check_declared(const Value& declared, const Job& job) {
  const auto entry = [](const Value& all, size_t number) {
    return number < all.items.size() ? all.items[number] : Value::plain("nothing");
  };
  for (size_t i = 0; i < std::max(declared.items.size(), job.declared.items.size()); ++i) {
    if (!config::first_difference(entry(declared, i), entry(job.declared, i))) continue;
    throw InputError(
        "this program declares {} where the job has {}; declare the same in every worker, in the "
        "same order, and for a changed program choose another --output",
        config::to_line(entry(declared, i)), config::to_line(entry(job.declared, i)));
  }
}

std::string declaration_reference() {
  Declaration own;
  config::Section section;
  own.declare(section);
  return section.reference("model.declared.");
}

}  // namespace flotilla::roles
