// What matches what. transplant_pieces.cc moves the values.
#include "roles/run/transplant.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/text.h"
#include "graph/lineage.h"
#include "roles/job/table_rules.h"

namespace flotilla::roles {
namespace {

using Places = std::unordered_map<uint64_t, size_t>;

config::Names resets_of(const Job& job) {
  return job.trainer.init_reset.value_or(config::Names());
}

std::optional<size_t> find_dense(const Layout& layout, const std::string& name) {
  for (size_t p = 0; p < layout.parameters.size(); ++p) {
    if (!layout.parameters[p].sparse && layout.parameters[p].name == name) return p;
  }
  return std::nullopt;
}

graph::Origins dense_origins(const Job& job) {
  graph::Origins origins;
  for (const std::string& name : job.data.dense) {
    const uint64_t label = hash_text(lowercase(name));
    for (size_t i = 0; i < job.data.feature(name).floats(); ++i)
      origins.push_back({draw(label, i)});
  }
  return origins;
}

Places places_of(const graph::Origins& origins) {
  Places places;
  for (size_t i = 0; i < origins.size(); ++i) places[origins[i].label] = i;
  return places;
}

constexpr size_t kMostNamed = 40;

std::vector<std::string> all_columns(const Job& job) {
  std::vector<std::string> names = job.data.dense;
  names.insert(names.end(), job.data.sparse.begin(), job.data.sparse.end());
  return names;
}

std::vector<std::string> columns_only_in(const Job& one, const Job& other) {
  std::vector<std::string> names = all_columns(one);
  std::erase_if(names, [theirs = all_columns(other)](const std::string& each) {
    return data::find_name(theirs, each).has_value();
  });
  return names;
}

// The sparse columns that each layer looks up.
std::map<std::string, config::Names> lookups_of(const Job& job) {
  std::map<std::string, config::Names> lookups;
  for (const graph::Node& node : job.graph->nodes()) {
    for (const size_t column : node.op ? node.op->traits().columns : std::vector<size_t>())
      lookups[node.name].push_back(job.graph->signature().sparse_columns[column]);
  }
  return lookups;
}

// What follows a layer is matched by name, so it must not come to follow another column. A preset
// numbers the layers of its histories in order.
void check_lookups(const Job& job, const Job& old) {
  const auto own = lookups_of(job);
  for (const auto& [layer, before] : lookups_of(old)) {
    const auto now = own.find(layer);
    const auto has_stayed = [&](const std::string& each) {
      return data::find_name(now->second, each).has_value();
    };
    if (now == own.end() || std::ranges::any_of(before, has_stayed)) continue;
    for (const std::string& column : before) {
      if (!data::find_name(job.data.sparse, column) || is_named_for_reset(job, column)) continue;
      throw InputError(
          "trainer.init_from: the layer {} looks up {} here, but {} there; keep such columns in "
          "their order and put new ones after them, or use trainer.init_reset: [{}]",
          quote(layer), quote(now->second[0]), quote(column), double_quoted(column));
    }
  }
}

[[noreturn]] void refuse_shape(const Parameter& own, const Parameter& old,
                               const std::string& reset) {
  throw InputError(
      "trainer.init_from: {} is [{}] here, but {}[{}] there; give it that {}, or start it afresh "
      "with trainer.init_reset: [{}]",
      quote(own.name), fmt::join(own.shape, " x "),
      old.name == own.name ? "" : quote(old.name) + " is ", fmt::join(old.shape, " x "),
      own.sparse ? "width" : "shape", double_quoted(reset));
}

}  // namespace

bool is_named_for_reset(const Job& job, const std::string& name) {
  return std::ranges::any_of(resets_of(job),
                             [&](const std::string& glob) { return is_named_by(glob, name); });
}

Transplant::Transplant(const Job& job, const Job& old, bool wants_state)
    : job_(job), old_(old), matches_(job.layout.parameters.size()) {
  check_resets();
  if (columns_only_in(job, old).size() == all_columns(job).size())
    throw InputError(
        "trainer.init_from matches nothing, as none of its columns ({}) is this job's; name "
        "another "
        "model, or remove the key",
        printable(join_some(all_columns(old), kMostNamed)));
  for (size_t p = 0; p < matches_.size(); ++p)
    matches_[p].is_reset = is_named_for_reset(job, job.layout.parameters[p].name);
  match_tables();
  check_lookups(job, old);
  match_dense();
  if (std::ranges::none_of(matches_, [](const Match& each) { return each.old.has_value(); }))
    throw InputError(
        "trainer.init_from matches nothing, as it has no parameter of a name that this job wants; "
        "give the layers its names, or remove the key");
  if (wants_state) match_states();
}

void Transplant::check_resets() const {
  std::vector<std::string> known = all_columns(job_);
  for (const TableLayout& table : job_.layout.tables) known.push_back(table.name);
  for (const Parameter& parameter : job_.layout.parameters) known.push_back(parameter.name);
  for (const std::string& glob : resets_of(job_)) {
    if (std::ranges::none_of(known,
                             [&](const std::string& name) { return is_named_by(glob, name); }))
      throw InputError("trainer.init_reset: nothing is called {}{}", quote(glob),
                       suggest(glob, known));
  }
}

// A table goes on from that of the first of its columns that had one.
void Transplant::match_tables() {
  const graph::Signature& signature = job_.graph->signature();
  const graph::Signature& before = old_.graph->signature();
  for (const TableLayout& table : job_.layout.tables) {
    std::optional<size_t>& found = old_tables_.emplace_back();
    for (const size_t column : table.columns) {
      const auto place = data::find_name(before.sparse_columns, signature.sparse_columns[column]);
      if (found || !place) continue;
      found = std::ranges::find(old_.layout.tables, before.tables[*place], &TableLayout::name) -
              old_.layout.tables.begin();
    }
    const bool is_reset = std::ranges::any_of(resets_of(job_), [&](const std::string& glob) {
      return names_table(glob, table, signature);
    });
    for (const size_t p : table.parameters) {
      matches_[p].is_reset |= is_reset;
      if (!matches_[p].is_reset) match_sparse(p);
    }
  }
}

void Transplant::match_sparse(size_t parameter) {
  const Parameter& own = job_.layout.parameters[parameter];
  const std::optional<size_t> table = old_tables_[own.table];
  if (!table) {
    if (!job_.optimizers[parameter].frozen &&
        std::ranges::count(job_.pretrained, parameter, &Pretrained::parameter) == 0)
      zeroed_.push_back(parameter);
    return;
  }
  const auto layer_of = [](const Parameter& each) {
    return each.name.substr(0, each.name.find('.'));
  };
  // A preset adds a width that is not the usual one to its layer's name.
  const auto stem_of = [&](const Parameter& each) {
    const std::string layer = layer_of(each);
    const std::string suffix = fmt::format("_{}", each.size());
    return layer.substr(0, layer.size() - (layer.ends_with(suffix) ? suffix.size() : 0));
  };
  std::optional<size_t>& old = matches_[parameter].old;
  for (const size_t theirs : old_.layout.tables[*table].parameters) {
    const Parameter& each = old_.layout.parameters[theirs];
    if (layer_of(each) == layer_of(own) || (!old && stem_of(each) == stem_of(own))) old = theirs;
  }
  if (old && old_.layout.parameters[*old].shape != own.shape)
    refuse_shape(own, old_.layout.parameters[*old], job_.layout.tables[own.table].name);
}

// What is new and not zero, as a dense column is, gets weights of zero.
void Transplant::match_dense() {
  graph::Origins dense = dense_origins(job_);
  // A column that is reset counts as another one.
  auto next = dense.begin();
  for (const std::string& name : job_.data.dense) {
    for (size_t i = 0; i < job_.data.feature(name).floats(); ++i, ++next)
      next->label = is_named_for_reset(job_, name) ? mix(next->label) : next->label;
  }
  Places added = places_of(dense);
  for (const graph::Origin each : dense_origins(old_)) added.erase(each.label);
  const auto is_blank = [&](size_t column) {
    return std::ranges::any_of(zeroed_, [&](uint64_t p) {
      return std::ranges::count(job_.layout.tables[job_.layout.parameters[p].table].columns,
                                column) > 0;
    });
  };
  const std::vector<graph::Axes> axes = graph::trace_parameters(*job_.graph, dense, is_blank);
  const std::vector<graph::Axes> old_axes =
      graph::trace_parameters(*old_.graph, dense_origins(old_), [](size_t) { return false; });
  // Sets where each old place goes, and says whether any does.
  const auto follow = [](const graph::Origins& from, const graph::Origins& to,
                         std::vector<size_t>& map) {
    const Places places = places_of(to);
    for (const graph::Origin each : from)
      map.push_back(places.contains(each.label) ? places.at(each.label) : kGone);
    const bool is_any_kept = std::ranges::count(map, kGone) < std::ssize(map);
    if (!is_any_kept ||
        std::ranges::equal(from, to, {}, &graph::Origin::label, &graph::Origin::label))
      map.clear();
    return is_any_kept;
  };
  for (size_t p = 0; p < matches_.size(); ++p) {
    const Parameter& own = job_.layout.parameters[p];
    Match& match = matches_[p];
    if (own.sparse || match.is_reset) continue;
    match.old = find_dense(old_.layout, own.name);
    if (match.old) {
      const Parameter& old = old_.layout.parameters[*match.old];
      const bool has_rows = follow(old_axes[*match.old].rows, axes[p].rows, match.rows);
      const bool has_columns = follow(old_axes[*match.old].columns, axes[p].columns, match.columns);
      const bool fits =
          !has_rows && !has_columns
              ? old.shape == own.shape
              : old.shape.size() == own.shape.size() &&
                    (has_rows || own.shape.size() == 1 || old.shape[0] == own.shape[0]) &&
                    (has_columns || old.shape.back() == own.shape.back());
      const bool has_only_new_columns = std::ranges::all_of(
          axes[p].columns, [&](const graph::Origin& each) { return added.contains(each.label); });
      if (!axes[p].columns.empty() && has_only_new_columns) {
        match = {};
      } else if (!fits) {
        refuse_shape(own, old, own.name.substr(0, own.name.find('.')) + ".*");
      }
    }
    for (size_t i = 0; own.shape.size() == 2 && i < axes[p].columns.size(); ++i) {
      const graph::Origin& origin = axes[p].columns[i];
      if (added.contains(origin.label) || (!match.columns.empty() && !origin.is_blank))
        match.silenced.push_back(i);
    }
  }
}

// An average counts its windows from the first update, so it cannot take over a count.
void Transplant::match_states() {
  for (size_t p = 0; p < matches_.size() && !job_.averages(); ++p) {
    const std::optional<size_t> old = matches_[p].old;
    if (!old) continue;
    const optim::Optimizer& own = job_.optimizers[p];
    const optim::Optimizer& theirs = old_.optimizers[*old];
    matches_[p].has_state = own.rule == theirs.rule && own.row_state_size(2) > 0 &&
                            own.row_state_size(2) == theirs.row_state_size(2);
  }
}

bool Transplant::takes_state() const {
  return std::ranges::any_of(matches_, &Match::has_state);
}

std::vector<std::string> Transplant::describe() const {
  std::map<std::string, std::vector<std::string>> names;
  std::vector<bool> is_used(old_.layout.parameters.size());
  for (size_t p = 0; p < matches_.size(); ++p) {
    const Match& match = matches_[p];
    const std::string& name = job_.layout.parameters[p].name;
    const bool is_zeroed = std::ranges::count(zeroed_, p) > 0;
    names[match.old        ? "loaded"
          : match.is_reset ? "reset"
          : is_zeroed      ? "new, at zero"
                           : "new"]
        .push_back(name);
    if (!match.old) continue;
    is_used[*match.old] = true;
    if (!match.rows.empty() || !match.columns.empty()) names["rearranged"].push_back(name);
    if (takes_state() && !match.has_state && job_.optimizers[p].row_state_size(1) > 0)
      names["loaded with no state"].push_back(name);
  }
  for (size_t p = 0; p < is_used.size(); ++p) {
    const std::string& name = old_.layout.parameters[p].name;
    if (!is_used[p] && std::ranges::count(names["reset"], name) == 0)
      names["dropped"].push_back(name);
  }
  names["added columns"] = columns_only_in(job_, old_);
  names["removed columns"] = columns_only_in(old_, job_);
  std::vector<std::string> lines;
  for (const char* kind : {"added columns", "removed columns", "loaded", "loaded with no state",
                           "rearranged", "new", "new, at zero", "reset", "dropped"}) {
    if (!names[kind].empty())
      lines.push_back(fmt::format("{}: {}", kind, join_some(names[kind], kMostNamed)));
  }
  return lines;
}

}  // namespace flotilla::roles
