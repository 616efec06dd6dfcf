// The metrics that a leading scheduler gives for the job and its nodes.
#include "base/host.h"
#include "cluster/membership.h"
#include "watch/report.h"

namespace flotilla::watch {
namespace {

void add_node_metrics(const wire::NodeStatusT& node, bool is_slowest, MetricsText& metrics) {
  const MetricsText::Labels labels{
      {"node", node.name}, {"role", cluster::role_name(node.role)}, {"host", node.host}};
  const auto add = [&](const char* name, const char* help, auto value) {
    metrics.add(name, help, value, labels);
  };
  add("flotilla_node_silent_seconds", "Since the scheduler last heard from it.",
      node.silent_seconds);
  add("flotilla_node_table_rows", "Rows of which it is the primary.", node.table_rows);
  add("flotilla_node_slowest", "Whether it holds the others up most.", is_slowest);
  if (!node.load || node.load->cores == 0) return;
  const wire::LoadT& load = *node.load;
  add("flotilla_node_examples_per_second", "Its rate of training.", load.examples_per_second);
  add("flotilla_node_busy_ratio", "The share of the time in which it waits for no other.",
      load.busy);
  add("flotilla_node_cores_used", "Processor seconds a second.", load.cores_used);
  add("flotilla_node_cores", "The cores that it may use.", load.cores);
  add("flotilla_node_memory_bytes", "Its resident memory.", load.memory_bytes);
  add("flotilla_node_memory_limit_bytes", "Of its control group, or else of its machine.",
      load.memory_limit);
  add("flotilla_node_memory_left_bytes", "What is still free of that limit.", load.memory_left);
}

void add_table_metrics(const wire::TableStatusT& table, MetricsText& metrics) {
  const auto add = [&](const char* name, const char* help, uint64_t value) {
    metrics.add(name, help, value, {{"table", table.name}});
  };
  add("flotilla_job_table_rows", "In memory and on disk.", table.rows);
  add("flotilla_job_table_bytes", "Of one copy of the rows that are in memory.", table.bytes);
  add("flotilla_job_table_spilled_rows", "On disk.", table.spilled_rows);
  add("flotilla_job_table_admissions_total", "Rows that training has made.", table.admissions);
  add("flotilla_job_table_evictions_total", "Rows that have expired.", table.evictions);
  add("flotilla_job_table_lookups_total", "Ids that training has pulled.", table.lookups);
  add("flotilla_job_table_hits_total", "Those that had a row in memory.", table.hits);
}

}  // namespace

void add_job_metrics(const wire::StatusT& status, const History& history, MetricsText& metrics) {
  const double now = wall_seconds();
  metrics.add("flotilla_leader", "Whether this scheduler leads the job.", 1);
  for (const char* state : {"joining", "preparing", "training", "recovering", "stopping", "saving",
                            "evaluating", "waiting"})
    metrics.add("flotilla_job_state", "1 for the state that the job is in.", status.state == state,
                {{"state", state}});
  metrics.add("flotilla_job_step", "Steps that are in the model.", status.step);
  metrics.add("flotilla_job_steps", "Steps in the whole job.", status.steps);
  metrics.add("flotilla_job_examples", "Examples that are in the model.", status.examples);
  metrics.add("flotilla_job_recoveries_total", "How often it has gone on after a fault.",
              status.recoveries);
  metrics.add("flotilla_job_progress_age_seconds", "Since training last advanced.",
              now - history.advanced_at);
  const double saved_at = history.checkpoints.empty() ? 0 : history.checkpoints.back().time;
  metrics.add("flotilla_job_checkpoint_age_seconds",
              "Since the last checkpoint, or this scheduler's start.",
              now - std::max(saved_at, history.started_at));
  metrics.add("flotilla_job_checkpoint_interval_seconds", "checkpoint.every_seconds.",
              history.checkpoint_interval);
  metrics.add("flotilla_job_examples_per_second", "Over the last few seconds of training.",
              status.examples_per_second);
  if (status.examples_per_second > 0) {
    metrics.add("flotilla_job_loss", "Over the last few seconds of training.", status.loss);
    metrics.add("flotilla_job_remaining_seconds", "Until the last step, at that rate.",
                status.seconds_left);
  }
  if (status.auc > 0)
    metrics.add("flotilla_job_auc", "Of a sample of the last training examples.", status.auc);
  for (const auto& node : status.nodes)
    add_node_metrics(*node, node->name == status.slowest, metrics);
  for (const auto& table : status.tables) add_table_metrics(*table, metrics);
}

}  // namespace flotilla::watch
