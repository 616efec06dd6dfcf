#include "network.h"

#include <algorithm>

namespace flotilla::simulator {

void Network::after(double seconds, Process* process, Action action) {
  events_.emplace(now_ + seconds, Event{process, std::move(action)});
}

void Network::run_next() {
  auto next = events_.extract(events_.begin());
  now_ = next.key();
  const auto& [process, action] = next.mapped();
  if (process != nullptr && process->is_alive && process->frozen_until > now_) {
    next.key() = process->frozen_until;
    events_.insert(std::move(next));
  } else if (process == nullptr || process->is_alive) {
    action();
  }
}

ConnectionId Network::connect(Process& from, Process& to) {
  if (!to.is_alive || std::max({from.cut_until, to.cut_until, to.frozen_until}) > now_) return 0;
  connections_.push_back({{&from, &to}});
  return connections_.size() - 1;
}

Process& Network::peer(ConnectionId connection, const Process& of) const {
  const auto& ends = connections_[connection].ends;
  return *ends[ends[0] == &of ? 1 : 0];
}

void Network::deliver(ConnectionId connection, size_t end, Action action) {
  Connection& link = connections_[connection];
  const double delay = chance() < loss ? 0.2 * chance() : 0.002 * chance();
  double& arrival = link.last_arrival[end];
  arrival = std::max({arrival, now_ + delay, link.ends[0]->cut_until, link.ends[1]->cut_until,
                      link.ends[end]->frozen_until}) +
            1e-9;
  events_.emplace(arrival, Event{link.ends[end], std::move(action)});
}

void Network::send(ConnectionId connection, Process& from, Action on_arrival) {
  if (connection == 0 || !connections_[connection].is_open) return;
  deliver(connection, connections_[connection].ends[0] == &from ? 1 : 0,
          [this, connection, on_arrival = std::move(on_arrival)] {
            if (!connections_[connection].is_reset) on_arrival();
          });
}

void Network::close(ConnectionId connection) {
  if (connection == 0 || !std::exchange(connections_[connection].is_open, false)) return;
  for (size_t end = 0; end < 2; ++end) {
    deliver(connection, end,
            [=, process = connections_[connection].ends[end]] { process->closed(connection); });
  }
}

void Network::reset_any() {
  std::vector<ConnectionId> open;
  for (ConnectionId id = 1; id < connections_.size(); ++id) {
    if (connections_[id].is_open) open.push_back(id);
  }
  if (open.empty()) return;
  const ConnectionId id = open[pick(open.size())];
  connections_[id].is_reset = true;
  close(id);
}

void Network::kill(Process& process) {
  process.is_alive = false;
  for (ConnectionId id = 1; id < connections_.size(); ++id) {
    if (std::ranges::count(connections_[id].ends, &process) == 0) continue;
    connections_[id].is_reset |= chance() < 0.5;
    close(id);
  }
}

}  // namespace flotilla::simulator
