#include "cluster/membership.h"

#include <algorithm>
#include <utility>

#include "base/pulse.h"
#include "base/text.h"

namespace flotilla::cluster {

namespace {

// Empty for a node with no id.
std::string wanted_name(const wire::JoinT& join) {
  if (!parse_integer(join.node_id)) return join.node_id;
  return fmt::format("{}-{}", role_name(join.role), join.node_id);
}

}  // namespace

const char* role_name(wire::Role role) {
  return role == wire::Role::Worker ? "worker" : "pserver";
}

std::string Member::describe() const {
  return fmt::format("{} (pid {} on {})", name, join.pid, join.host);
}

size_t Membership::vacancies(wire::Role role) const {
  const auto taken = std::count_if(members_.begin(), members_.end(), [&](const Member& member) {
    return member.join.role == role && !member.spare;
  });
  return (role == wire::Role::Worker ? workers_ : servers_) - static_cast<size_t>(taken);
}

bool Membership::has_name(const std::string& name) const {
  return std::any_of(members_.begin(), members_.end(),
                     [&](const Member& member) { return member.name == name; });
}

Member& Membership::add(net::ConnectionId connection, wire::JoinT join, double now) {
  std::string name = wanted_name(join);
  for (const Member& other : members_) {
    if (!name.empty() && wanted_name(other.join) == name) {
      throw InputError("MS_NODE_ID {} is in use by {}; give each node its own", quote(join.node_id),
                       other.describe());
    }
  }
  // A node that came earlier with no id may have been given this very name.
  const std::string stem = name.empty() ? role_name(join.role) : name;
  for (size_t n = 0; name.empty() || has_name(name); ++n) name = fmt::format("{}-{}", stem, n);
  const bool spare = vacancies(join.role) == 0;
  return members_.emplace_back(Member{.connection = connection,
                                      .join = std::move(join),
                                      .name = std::move(name),
                                      .spare = spare,
                                      .heard_at = now,
                                      .advanced_at = now});
}

Member* Membership::remove(net::ConnectionId connection) {
  members_.remove_if([&](const Member& member) { return member.connection == connection; });
  for (Member& member : members_) {
    if (member.spare && vacancies(member.join.role) > 0) {
      member.spare = false;
      return &member;
    }
  }
  return nullptr;
}

Member* Membership::find(net::ConnectionId connection) {
  const auto found = std::find_if(members_.begin(), members_.end(), [&](const Member& member) {
    return member.connection == connection;
  });
  return found == members_.end() ? nullptr : &*found;
}

std::vector<Member*> Membership::active(wire::Role role) {
  std::vector<Member*> result;
  for (Member& member : members_) {
    if (member.join.role == role && !member.spare) result.push_back(&member);
  }
  std::sort(result.begin(), result.end(), [](const Member* a, const Member* b) {
    return a->name.size() != b->name.size() ? a->name.size() < b->name.size() : a->name < b->name;
  });
  return result;
}

std::string Membership::missing() const {
  std::vector<std::string> parts;
  for (const wire::Role role : {wire::Role::Worker, wire::Role::Server}) {
    if (vacancies(role) > 0) {
      parts.push_back(
          fmt::format("{} of {}", vacancies(role),
                      counted(role == wire::Role::Worker ? workers_ : servers_, role_name(role))));
    }
  }
  if (!parts.empty()) return join(parts, " and ");
  for (const Member& member : members_) {
    if (!member.spare && !member.is_ready) parts.push_back(member.name);
  }
  return parts.empty() ? "" : join(parts) + " to get ready";
}

void Membership::beat(Member& member, const wire::BeatT& beat, double now) {
  if (beat.pulse != member.pulse || (member.tasks == 0 && !member.busy)) member.advanced_at = now;
  member.pulse = beat.pulse;
  member.busy = beat.busy;
  member.waiting_for = beat.waiting_for;
}

void Membership::forgive(double now) {
  for (Member& member : members_) member.heard_at = member.advanced_at = now;
}

Member* Membership::find_silent(double now) {
  for (Member& member : members_) {
    if (now - member.heard_at > options_.silence_limit()) return &member;
  }
  return nullptr;
}

// One stuck node soon stalls others, which then wait for a node. So the fault lies with a node
// that stands still and waits for nobody, or failing that, with the node that does not answer.
std::optional<Fault> Membership::find_stuck(double now) {
  const Member* overdue = nullptr;
  const Member* culprit = nullptr;
  for (const Member& member : members_) {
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
  std::vector<Member*> nodes = active(wire::Role::Server);
  for (Member* worker : active(wire::Role::Worker)) nodes.push_back(worker);
  if (culprit == nullptr && static_cast<size_t>(overdue->waiting_for) < nodes.size()) {
    culprit = nodes[static_cast<size_t>(overdue->waiting_for)];
    if (culprit != overdue) problem = "has not answered " + overdue->name;
  }
  if (culprit == nullptr) culprit = overdue;
  return Fault{culprit->name,
               fmt::format("{} is stuck: it {} for {} s; if the job is just that slow, raise "
                           "cluster.progress_timeout",
                           culprit->describe(), problem, options_.progress_timeout)};
}

}  // namespace flotilla::cluster
