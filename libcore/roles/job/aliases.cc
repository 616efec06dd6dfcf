#include "roles/job/aliases.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "config/codec.h"
#include "config/yaml.h"

namespace flotilla::roles {
namespace {

using config::Value;

struct Alias {
  std::string group;  // Empty for a field of the strategy itself.
  std::string name;
  std::string field;
};

std::vector<Alias> all_aliases() {
  std::vector<Alias> aliases{
      {"", "use_hierarchical_allreduce", "hierachical_allreduce"},
      {"", "hierarchical_allreduce_inter_nranks", "hierachical_allreduce_inter_ranks"},
      {"a_sync_configs", "k_steps", "async_k_step"},
      {"amp_configs", "init_loss_scaling", "amp_loss_scaling"},
      {"amp_configs", "incr_every_n_steps", "amp_incr_every_n_steps"},
      {"amp_configs", "decr_every_n_nan_or_inf", "amp_decr_every_n_nan_or_inf"},
      {"amp_configs", "incr_ratio", "amp_incr_ratio"},
      {"amp_configs", "decr_ratio", "amp_decr_ratio"},
      {"amp_configs", "use_dynamic_loss_scaling", "amp_dynamic_loss_scaling"},
      {"recompute_configs", "checkpoints", "recompute_checkpoints"},
      {"localsgd_configs", "k_steps", "localsgd_k_step"},
      {"localsgd_configs", "begin_step", "localsgd_begin_step"},
      {"gradient_merge_configs", "k_steps", "gradient_merge_k_step"},
      {"gradient_merge_configs", "avg", "gradient_merge_avg"},
      {"pipeline_configs", "micro_batch", "pipeline_micro_batch"},
      {"pipeline_configs", "accumulate_steps", "pipeline_micro_batch"},
      {"pipeline_configs", "schedule_mode", "pipeline_schedule"},
      {"dgc_configs", "rampup_begin_step", "dgc_rampup_begin_step"},
      {"dgc_configs", "rampup_step", "dgc_rampup_step"},
      {"dgc_configs", "sparsity", "dgc_sparsity"},
      {"build_strategy", "enable_sequential_execution", "sequential_execution"}};
  const auto add_same = [&](const char* group, const char* names) {
    for (const std::string& name : split(names, ' ')) aliases.push_back({group, name, name});
  };
  add_same("a_sync_configs",
           "max_merge_var_num send_queue_size send_wait_times independent_recv_thread "
           "min_send_grad_num_before_recv thread_pool_size runtime_split_send_recv");
  add_same("build_strategy",
           "fuse_broadcast_ops fuse_all_optimizer_ops fuse_elewise_add_act_ops fuse_bn_act_ops "
           "fuse_relu_depthwise_conv enable_auto_fusion enable_inplace "
           "enable_backward_optimizer_op_deps sync_batch_norm");
  add_same("execution_strategy",
           "num_threads num_iteration_per_drop_scope num_iteration_per_run use_thread_barrier");
  return aliases;
}

bool is_same(const Value& one, const Value& other) {
  if (one.is_list() && one.items.size() == 1 && other.is_scalar())
    return is_same(one.items[0], other);
  return !config::first_difference(one, other) ||
         (one.is_scalar() && equal_ignoring_case(one.text, other.text));
}

void move_to(Value& strategy, const std::string& field, Value value) {
  const Value& there = strategy[field];
  if (!there.is_null() && !is_same(there, value))
    value.fail(fmt::format("{} is the same setting, and is {}; keep one", there.key,
                           config::to_line(there)));
  strategy.set(field, std::move(value));
}

// It chooses between the two kinds of parameter server, whatever an earlier file chose.
void translate_a_sync(Value& strategy) {
  Value given = strategy.take("a_sync");
  if (given.is_null()) return;
  bool is_on = false;
  config::decode(given, is_on);
  const auto set = [&](const char* field, bool value) {
    bool before = value;
    if (!strategy[field].is_null()) config::decode(strategy[field], before);
    if (before != value) given.fail(fmt::format("strategy.{} says otherwise; keep one", field));
    given.text = value ? "true" : "false";
    strategy.set(field, given);
  };
  set("async", is_on);
  set("sync", !is_on);
  if (is_on) set("enable_ps", true);
}

void translate_group(Value& strategy, const std::string& name, const std::vector<Alias>& aliases) {
  std::vector<std::string> known;
  for (const Alias& alias : aliases) {
    if (alias.group == name) known.push_back(alias.name);
  }
  const Value group = strategy.take(name);
  if (!group.is_null() && !group.is_map())
    group.fail(fmt::format("expected keys such as '{}: ...'", known[0]));
  for (const std::string& key : group.names) {
    const auto alias = std::ranges::find_if(
        aliases, [&](const Alias& each) { return each.group == name && each.name == key; });
    if (alias == aliases.end()) group[key].fail("unknown key" + suggest(key, known));
    move_to(strategy, alias->field, group[key]);
  }
}

// Spellings that people try, and that are too far from ours to be taken for slips.
void refuse_guesses(const Value& strategy) {
  if (equal_ignoring_case(strategy["mode"].text, "auto"))
    strategy["mode"].fail("to have the mode chosen, remove this and set strategy.auto: true");
  for (const auto& [guess, field] : {std::pair{"micro_batch", "pipeline_micro_batch"},
                                     {"micro_batches", "pipeline_micro_batch"},
                                     {"stages", "pipeline_stages"}}) {
    if (!strategy[guess].is_null())
      strategy[guess].fail(fmt::format("unknown key; did you mean '{}'?", field));
  }
}

}  // namespace

void translate_aliases(Value& job) {
  if (!job["strategy"].is_map()) return;
  Value& strategy = job.entry("strategy");
  refuse_guesses(strategy);
  translate_a_sync(strategy);
  const std::vector<Alias> aliases = all_aliases();
  for (const Alias& alias : aliases) {
    if (!alias.group.empty()) {
      translate_group(strategy, alias.group, aliases);
    } else if (std::ranges::count(strategy.names, alias.name) > 0) {
      move_to(strategy, alias.field, strategy.take(alias.name));
    }
  }
  if (equal_ignoring_case(strategy["pipeline_schedule"].text, "F-then-B"))
    strategy.entry("pipeline_schedule").text = "gpipe";
}

std::string alias_reference() {
  std::string text =
      "| In `strategy` | Stands for |\n|---|---|\n"
      "| `a_sync` | `async`, and the opposite of `sync`. True means `mode: ps` too |\n";
  for (const Alias& alias : all_aliases()) {
    text += fmt::format("| `{}{}{}` | `{}` |\n", alias.group, alias.group.empty() ? "" : ".",
                        alias.name, alias.field);
  }
  return text;
}

}  // namespace flotilla::roles
