// The `tables` section of a job: how the rows of some tables come, go and are stored.
#pragma once

#include <string>
#include <vector>

#include "graph/signature.h"
#include "table/policy.h"

namespace flotilla::roles {

// Whether a glob, in any letter case, names this.
bool is_named_by(const std::string& glob, const std::string& name);
// Whether it names a table, or one of its columns.
bool names_table(const std::string& glob, const TableLayout& table,
                 const graph::Signature& signature);

// Applies the entries in order, and returns each table's policy. A table that counts shows and
// clicks gets room for them in `layout`. Throws InputError.
std::vector<table::Policy> apply_table_rules(const config::Value& rules,
                                             const graph::Signature& signature, Layout& layout);

// The Markdown reference of an entry's keys.
std::string table_rule_reference();

}  // namespace flotilla::roles
