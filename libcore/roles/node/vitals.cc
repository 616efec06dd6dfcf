#include "roles/node/vitals.h"

#include <unistd.h>

#include "base/text.h"
#include "cluster/membership.h"

namespace flotilla::roles {
namespace {

// A host whose shards do not answer is at fault itself, whatever else it waits for. Its peers
// cannot tell, as a healthy host withholds its answers too until a step is whole.
bool holds_up_shards(const Assignment& own) {
  return own.pulse.is_turn_overdue(std::min(0.25, own.job.cluster.wait_limit()));
}

int awaited_node(const Assignment& own) {
  return holds_up_shards(own) ? Pulse::kNobody : own.pulse.awaited(own.job.cluster.wait_limit());
}

}  // namespace

Vitals::Vitals(wire::Role role, const cluster::Environment& environment, bool trusts_network)
    : role_(role), monitor_(environment, cluster::role_name(role), trusts_network) {}

void Vitals::describe(wire::JoinT& join, const std::string& own_host) const {
  join.host = host_name();
  join.machine = machine_id();
  join.pid = static_cast<uint32_t>(::getpid());
  join.cores = usable_cores();
  if (const size_t allowed = meter_.cgroup().allowed_cores(join.cores.size());
      allowed < join.cores.size()) {
    join.quota_cores = static_cast<uint32_t>(allowed);
    join.quota_id = meter_.cgroup().quota_id();
  }
  if (const net::Address* http = monitor_.http_address())
    join.http_address =
        net::Address{net::is_wildcard(http->host) ? own_host : http->host, http->port}.text();
}

// The scheduler would dismiss such a node, but may be away.
std::string Vitals::find_trouble(const Facts& facts, double now) {
  const Assignment* own = facts.own;
  if (own == nullptr || !(facts.has_task || holds_up_shards(*own)) ||
      std::exchange(pulse_, own->pulse.beats()) != own->pulse.beats() ||
      awaited_node(*own) != Pulse::kNobody) {
    advanced_at_ = now;
  }
  if (own == nullptr || now - advanced_at_ <= own->job.cluster.progress_timeout) return "";
  return "its work has stood still for " + duration_text(now - advanced_at_);
}

void Vitals::tick(const Facts& facts, double now) {
  const Assignment* own = facts.own;
  const wire::ProgressT progress = own != nullptr ? own->tally.read() : wire::ProgressT();
  if (const double before = std::exchange(ticked_at_, now); facts.has_task && before > 0)
    task_seconds_ += now - before;
  double worked = 0;
  if (own != nullptr)
    worked = role_ == wire::Role::Server ? own->pulse.served_seconds()
                                         : task_seconds_ - own->pulse.waited_seconds();
  meter_.set_memory_limit(own != nullptr && own->hosts_shards ? own->job.cluster.own_memory_limit()
                                                              : std::nullopt);
  has_new_load_ |= meter_.sample(worked, progress.examples, now);
  const std::string trouble = find_trouble(facts, now);
  if (!monitor_.beat()) return;
  monitor_.show({facts.state, trouble,
                 [progress, is_connected = facts.is_connected](watch::MetricsText& metrics) {
                   metrics.add("flotilla_connected", "Whether it has a scheduler.", is_connected);
                   metrics.add("flotilla_batches_total", "Trained since lanes last moved.",
                               progress.batches);
                   metrics.add("flotilla_examples_total", "Trained since lanes last moved.",
                               progress.examples);
                   metrics.add("flotilla_bad_rows_total", "Skipped since lanes last moved.",
                               progress.bad_rows);
                   metrics.add("flotilla_table_rows", "Rows of which it is the primary.",
                               progress.table_rows);
                   metrics.add("flotilla_checkpoint_bytes_total", "Written to checkpoints.",
                               progress.saved_bytes);
                 }});
}

std::optional<wire::BeatT> Vitals::next_beat(Assignment& own, double now) {
  constexpr double kQuickSeconds = 0.02;
  const cluster::ClusterOptions& limits = own.job.cluster;
  const uint64_t batches = own.tally.read().batches;
  const bool is_urgent =
      batches != beat_batches_ ||
      (has_new_load_ && (meter_.load().is_memory_short || own.pulse.beats() != beat_pulse_));
  if (now - beat_at_ < (is_urgent ? kQuickSeconds : limits.beat_interval())) return std::nullopt;
  beat_at_ = now;
  beat_batches_ = batches;
  wire::BeatT beat;
  beat.pulse = beat_pulse_ = own.pulse.beats();
  beat.busy = holds_up_shards(own);
  beat.waiting_for = awaited_node(own);
  if (std::exchange(has_new_load_, false)) {
    beat.load = std::make_unique<wire::LoadT>(meter_.load());
    beat.spill_trouble = own.tally.spill_trouble();
    beat.tables = own.tally.tables();
  }
  own.tally.move_scores_to(beat);
  return beat;
}

}  // namespace flotilla::roles
