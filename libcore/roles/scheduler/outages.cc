#include "roles/scheduler/outages.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace flotilla::roles {

void Outages::add(Verdict cause, bool interrupts, double now) {
  Open& open = open_ ? *open_ : open_.emplace(Open{.since = now});
  open.cause = std::move(cause);
  open.had_fault = true;
  open.is_of_link = false;
  open.is_unlocated |= interrupts;
}

void Outages::await(Verdict cause, double now) {
  if (!open_) open_ = {std::move(cause), now};
}

void Outages::add_broken_link(int one, int other, uint64_t formation) {
  if (!open_) return;
  std::set<uint64_t>& formations = open_->broken_links[std::minmax(one, other)];
  formations.insert(formation);
  open_->is_of_link = formations.size() > 1;
}

std::vector<std::pair<int, int>> Outages::broken_links() const {
  std::vector<std::pair<int, int>> links;
  if (!open_) return links;
  for (const auto& [link, formations] : open_->broken_links) {
    if (formations.size() > 1) links.push_back(link);
  }
  return links;
}

std::optional<Verdict> Outages::lasting_breach() const {
  return open_ && open_->is_of_link ? std::optional(open_->cause) : std::nullopt;
}

std::optional<Verdict> Outages::locate(uint64_t batches, uint64_t slack, uint64_t step) {
  constexpr int kMostFailures = 3;
  if (!open_ || !std::exchange(open_->is_unlocated, false)) return std::nullopt;
  open_->reached = step;
  failures_.insert(batches);
  if (std::distance(failures_.lower_bound(batches - slack),
                    failures_.upper_bound(batches + slack)) < kMostFailures)
    return std::nullopt;
  Verdict verdict = open_->cause;
  verdict.message = fmt::format("the job has failed {} times at step {}, this time as follows: {}",
                                kMostFailures, step + 1, verdict.message);
  return verdict;
}

std::optional<Verdict> Outages::overdue(const std::string& missing, double now) const {
  if (!open_ || now - open_->since < timeout_) return std::nullopt;
  Verdict verdict = open_->cause;
  if (timeout_ == 0) return verdict;
  verdict.message +=
      fmt::format("; gave up after {} s of {}, which is cluster.recovery_timeout", timeout_,
                  missing.empty() ? "trying to recover" : "waiting for " + missing);
  return verdict;
}

std::optional<Outages::Ended> Outages::end(double now) {
  const std::optional<Open> open = std::exchange(open_, std::nullopt);
  if (!open) return std::nullopt;
  return Ended{now - open->since, open->had_fault, open->reached};
}

}  // namespace flotilla::roles
