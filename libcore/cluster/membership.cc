#include "cluster/membership.h"

#include <algorithm>
#include <utility>

#include "base/pulse.h"
#include "base/text.h"

namespace flotilla::cluster {

namespace {

// Nodes that have lost the scheduler call four times a second.
constexpr double kReturnSeconds = 1;
// A call into a link that was cut takes 2 s to fail, and one after a reset is made at once.
constexpr double kSlowReturnSeconds = 3;
constexpr double kQuickReturnSeconds = 0.5;

// Empty for a node with no id.
std::string wanted_name(const wire::JoinT& join) {
  if (!parse_integer(join.node_id)) return join.node_id;
  return fmt::format("{}-{}", role_name(join.role), join.node_id);
}

}  // namespace

const char* role_name(wire::Role role) {
  if (role == wire::Role::Accelerator) return "accelerator";
  return role == wire::Role::Worker ? "worker" : "pserver";
}

std::string Member::describe() const {
  return fmt::format("{} (pid {} on {})", name, join.pid, join.host);
}

std::optional<Holding> Holding::of(const wire::HoldingT* sent) {
  if (sent == nullptr) return std::nullopt;
  return Holding{
      sent->formation, unpack_set(sent->shards),           data::Ledger::unpack(sent->ledger),
      sent->is_staged, {sent->first_lane, sent->end_lane}, sent->staging,
      sent->stage};
}

size_t Membership::vacancies(wire::Role role, Size size) const {
  const auto taken = static_cast<size_t>(std::ranges::count_if(members_, [&](const Member& member) {
    return member.seat() == role && !member.spare && !member.is_leaving;
  }));
  return size.of(role) - std::min(taken, size.of(role));
}

size_t Membership::fellows(const Member& member) const {
  const auto is_alike = [&](const Member& other) {
    return &other != &member && other.join.role == member.join.role && !other.is_leaving;
  };
  if (accelerators_ && member.seat() == wire::Role::Worker &&
      std::cmp_less(
          std::ranges::count_if(members_, is_alike),
          member.is_worker() ? most_.workers - accelerators_->second : accelerators_->first))
    return 0;
  return static_cast<size_t>(std::ranges::count_if(members_, [&](const Member& other) {
    return &other != &member && other.seat() == member.seat() && !other.is_leaving;
  }));
}

Member* Membership::find_predecessor(const wire::JoinT& join, double now) {
  const std::string name = wanted_name(join);
  for (Member& other : members_) {
    if (!join.instance.empty() && other.join.instance == join.instance) return &other;
    const bool is_quiet = now - other.heard_at > 3 * options_.beat_interval();
    if (!name.empty() && wanted_name(other.join) == name && is_quiet) return &other;
  }
  return nullptr;
}

Member& Membership::add(net::ConnectionId connection, wire::JoinT join, double now) {
  std::string name = wanted_name(join);
  for (const Member& other : members_) {
    if (!name.empty() && wanted_name(other.join) == name) {
      throw InputError("MS_NODE_ID {} is in use by {}; give each node its own", quote(join.node_id),
                       other.describe());
    }
  }
  if (!join.job_id.empty()) await_returns(kSlowReturnSeconds, now);  // Others may follow.
  // A node that came earlier with no id may have been given this very name.
  const std::string stem = name.empty() ? role_name(join.role) : name;
  if (!join.name.empty()) name = join.name;
  for (size_t n = 0; name.empty() || find(name) != nullptr; ++n)
    name = fmt::format("{}-{}", stem, n);
  return members_.emplace_back(Member{.connection = connection,
                                      .join = std::move(join),
                                      .name = std::move(name),
                                      .number = next_number_++,
                                      .heard_at = now,
                                      .advanced_at = now});
}

void Membership::remove(const Member& member) {
  members_.erase(std::ranges::find(members_, member.connection, &Member::connection));
}

bool Membership::has_place_for(const Member& spare) const {
  if (!accelerators_ || spare.seat() != wire::Role::Worker) return true;
  const auto is_alike = [&](const Member& each) {
    return each.join.role == spare.join.role && !each.spare && !each.is_leaving;
  };
  return std::cmp_less(
      std::ranges::count_if(members_, is_alike),
      spare.is_worker() ? most_.workers - accelerators_->first : accelerators_->second);
}

std::vector<Member*> Membership::promote() {
  std::vector<Member*> promoted;
  for (const wire::Role role : {wire::Role::Worker, wire::Role::Server}) {
    size_t free = vacancies(role, most_);
    for (Member& member : members_) {
      const bool had_place = !member.join.job_id.empty() && !member.join.was_spare;
      if (free == 0 || member.seat() != role || !member.spare || !has_place_for(member) ||
          (is_patient() && !had_place))
        continue;
      member.spare = false;
      promoted.push_back(&member);
      --free;
    }
  }
  return promoted;
}

Member* Membership::find(net::ConnectionId connection) {
  const auto found = std::ranges::find(members_, connection, &Member::connection);
  return found == members_.end() ? nullptr : &*found;
}

Member* Membership::find(const std::string& name) {
  const auto found = std::ranges::find(members_, name, &Member::name);
  return found == members_.end() ? nullptr : &*found;
}

std::vector<Member*> Membership::active(wire::Role role) {
  std::vector<Member*> result;
  for (Member& member : members_) {
    if (member.join.role == role && member.is_active()) result.push_back(&member);
  }
  std::sort(result.begin(), result.end(), [](const Member* a, const Member* b) {
    return a->name.size() != b->name.size() ? a->name.size() < b->name.size() : a->name < b->name;
  });
  return result;
}

std::string Membership::missing(Size size) const {
  std::vector<std::string> absent;
  std::vector<std::string> unready;
  for (const wire::Role role : {wire::Role::Worker, wire::Role::Server}) {
    if (const size_t count = vacancies(role, size); count > 0) {
      absent.push_back(fmt::format("{} of {}", count, counted(size.of(role), role_name(role))));
      const auto has_place = [](const Member& each) {
        return each.join.role == wire::Role::Accelerator && !each.spare && !each.is_leaving;
      };
      if (role == wire::Role::Worker && accelerators_ &&
          std::cmp_less(std::ranges::count_if(members_, has_place), accelerators_->first))
        absent.back() += " (an accelerator is missing)";
    }
    const auto is_active = [&](const Member& each) {
      return each.seat() == role && each.is_active();
    };
    if (std::cmp_greater_equal(std::ranges::count_if(members_, is_active), size.of(role))) continue;
    for (const Member& member : members_) {
      if (member.seat() == role && !member.spare && !member.is_ready)
        unready.push_back(member.name);
    }
  }
  if (!absent.empty()) return join(absent, " and ");
  return unready.empty() ? "" : join(unready) + " to get ready";
}

void Membership::beat(Member& member, const wire::BeatT& beat, double now) {
  if (beat.pulse != member.pulse || (member.tasks == 0 && !member.busy)) member.advanced_at = now;
  member.pulse = beat.pulse;
  member.busy = beat.busy;
  member.waiting_for = beat.waiting_for;
  if (beat.load) member.load = *beat.load;
  member.take_tables(beat.tables);
}

void Member::take_tables(const std::vector<std::unique_ptr<wire::TableStatusT>>& figures) {
  if (!figures.empty()) tables.clear();
  for (const auto& each : figures) tables.push_back(*each);
}

void Membership::forgive(double now) {
  for (Member& member : members_) member.heard_at = member.advanced_at = now;
  patient_until_ = now + kReturnSeconds;
}

void Membership::await_returns(double seconds, double now) {
  const double most = std::min(options_.node_timeout, options_.recovery_timeout / 2);
  returns_until_ = std::max(returns_until_, now + std::min(seconds, most));
}

void Membership::note_loss(double now) {
  await_returns(kQuickReturnSeconds, now);
}

bool Membership::awaits_returns(double now) const {
  return now < returns_until_ || std::ranges::any_of(members_, [](const Member& member) {
           return !member.join.job_id.empty() && !member.is_ready;
         });
}

void Membership::tick(double now) {
  if (patient_until_ && now > *patient_until_) patient_until_.reset();
}

Member* Membership::find_silent(double now) {
  for (Member& member : members_) {
    if (now - member.heard_at > options_.silence_limit()) return &member;
  }
  return nullptr;
}

// One stuck node soon stalls others, which then wait for a node. So the fault lies with a node
// that stands still and waits for nobody, or failing that, with the node that does not answer.
std::optional<Membership::Stuck> Membership::find_stuck(double now) {
  Member* overdue = nullptr;
  Member* culprit = nullptr;
  for (Member& member : members_) {
    if (member.tasks == 0 && !member.busy) continue;
    if (now - member.advanced_at > options_.progress_timeout) overdue = &member;
    // What a silent node last said of its waiting is out of date.
    const bool waits = member.waiting_for != Pulse::kNobody &&
                       now - member.heard_at < 2 * options_.beat_interval();
    if (!waits && now - member.advanced_at > options_.progress_timeout / 2 &&
        (culprit == nullptr || member.advanced_at < culprit->advanced_at)) {
      culprit = &member;
    }
  }
  if (overdue == nullptr) return std::nullopt;
  std::string problem = "has made no progress";
  const auto awaited = std::ranges::find(members_, overdue->waiting_for, &Member::number);
  if (culprit == nullptr && awaited != members_.end()) {
    culprit = &*awaited;
    if (culprit != overdue) problem = "has not answered " + overdue->name;
  }
  if (culprit == nullptr) culprit = overdue;
  return Stuck{culprit,
               fmt::format("{} is stuck: it {} for {} s; if the job is just that slow, raise "
                           "cluster.progress_timeout",
                           culprit->describe(), problem, options_.progress_timeout)};
}

std::string Membership::describe_laggard(double now) const {
  const double limit = 3 * std::max(1.0, options_.beat_interval());
  for (const Member& member : members_) {
    if (!member.spare && now - member.heard_at > limit)
      return fmt::format("{}, which has been silent for {}", member.name,
                         duration_text(now - member.heard_at));
  }
  for (const Member& member : members_) {
    if ((member.tasks > 0 || member.busy) && member.waiting_for == Pulse::kNobody &&
        now - member.advanced_at > limit)
      return fmt::format("{}, which has stood still for {}", member.name,
                         duration_text(now - member.advanced_at));
  }
  return "";
}

std::string Membership::find_slowest(bool in_lockstep) const {
  std::vector<std::pair<double, std::string>> paces;
  for (const Member& member : members_) {
    const auto lanes = static_cast<double>(member.lanes.size());
    if (!member.is_active() || member.load.cores == 0 ||
        (lanes == 0 && (member.is_worker() || !in_lockstep)))
      continue;
    paces.emplace_back(in_lockstep ? -member.load.busy : member.load.examples_per_second / lanes,
                       member.name);
  }
  return paces.size() > 1 ? std::ranges::min(paces).second : "";
}

}  // namespace flotilla::cluster
