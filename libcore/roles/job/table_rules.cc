#include "roles/job/table_rules.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"

namespace flotilla::roles {
namespace {

void apply_table_rule(const config::Value& source, table::Policy& policy) {
  config::Section section;
  policy.declare(section);
  section.read(source);
  if (policy.admit_after > 1 && policy.admit_probability < 1)
    source.fail("a table admits by count or by chance; remove admit_after or admit_probability");
}

}  // namespace

bool is_named_by(const std::string& glob, const std::string& name) {
  return equal_ignoring_case(glob, name) ||
         ::fnmatch(glob.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
}

bool names_table(const std::string& glob, const TableLayout& table,
                 const graph::Signature& signature) {
  return is_named_by(glob, table.name) || std::ranges::any_of(table.columns, [&](size_t column) {
           return is_named_by(glob, signature.sparse_columns[column]);
         });
}

std::vector<table::Policy> apply_table_rules(const config::Value& rules,
                                             const graph::Signature& signature, Layout& layout) {
  constexpr const char* kExample = "expected tables and their keys, such as {\"*\": {max_age: 30}}";
  if (!rules.is_null() && !rules.is_map()) rules.fail(kExample);
  std::vector<table::Policy> policies(layout.tables.size());
  std::vector<std::string> known(layout.tables.size());
  std::ranges::transform(layout.tables, known.begin(), &TableLayout::name);
  for (const std::string& key : rules.names) {
    const config::Value& entry = rules[key];
    if (entry.is_null()) continue;
    if (!entry.is_map())
      entry.fail(fmt::format(
          "{}{}", kExample, entry.is_list() ? "; columns share a table through model.tables" : ""));
    for (const std::string& glob : config::names_in(key, entry)) {
      bool has_selected = false;
      for (size_t t = 0; t < policies.size(); ++t) {
        if (!names_table(glob, layout.tables[t], signature)) continue;
        apply_table_rule(entry, policies[t]);
        has_selected = true;
      }
      if (!has_selected)
        entry.fail(known.empty()
                       ? "the model has no tables; remove this"
                       : fmt::format("no table is called {}{}", quote(glob), suggest(glob, known)));
    }
  }
  for (size_t t = 0; t < policies.size(); ++t) {
    layout.tables[t].has_counts = policies[t].has_counts();
    layout.tables[t].width += policies[t].has_counts() ? kCountFloats : 0;
  }
  return policies;
}

std::string table_rule_reference() {
  table::Policy policy;
  config::Section section;
  policy.declare(section);
  return section.reference("tables.");
}

}  // namespace flotilla::roles
