#include "net/lobby.h"

#include <algorithm>

#include "base/host.h"
#include "base/log.h"

namespace flotilla::net {

std::optional<uint64_t> Lobby::enter(uint64_t id, const Address& peer) {
  peers_[id] = peer;
  if (peers_.size() <= capacity_) return std::nullopt;
  std::map<std::string_view, size_t> counts;
  for (const auto& [other, address] : peers_) ++counts[address.host];
  return std::ranges::max_element(peers_, {},
                                  [&](const auto& each) { return counts[each.second.host]; })
      ->first;
}

// Each line uses up a second. Refusals, which an operator looks for, may come in a burst.
void Lobby::report(uint64_t id, const std::string& reason, bool is_refusal) {
  constexpr double kBurstSeconds = 30;
  const auto entry = peers_.find(id);
  const double now = monotonic_seconds();
  double& until = is_refusal ? refusals_until_ : noise_until_;
  if (entry == peers_.end() || until > now + (is_refusal ? kBurstSeconds : 0)) return;
  until = std::max(until, now) + 1;
  log::warning("dropped a connection from {}: {}", entry->second.text(), reason);
}

}  // namespace flotilla::net
