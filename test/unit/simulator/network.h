// Simulated time, and connections between simulated processes.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/hash.h"
#include "net/message.h"

namespace flotilla::simulator {

using net::ConnectionId;

class Process {
 public:
  virtual ~Process() = default;
  virtual void closed(ConnectionId connection) = 0;

  bool is_alive = true;
  double cut_until = 0;     // Nothing reaches or leaves it before then.
  double frozen_until = 0;  // Nor does it run.
};

// As on TCP, each direction of a connection keeps its order. A lost packet is thus a long delay, or
// the end of the connection.
class Network {
 public:
  using Action = std::function<void()>;

  explicit Network(uint64_t seed) : seed_(seed) {}

  double now() const { return now_; }
  double chance() { return unit_interval(draw(seed_, draws_++)); }
  size_t pick(size_t count) { return draw(seed_, draws_++) % count; }

  // `action` is dropped if the process has died by then. With none, it always runs.
  void after(double seconds, Process* process, Action action);
  void run_next();

  // 0 if either end cannot be reached.
  ConnectionId connect(Process& from, Process& to);
  Process& peer(ConnectionId connection, const Process& of) const;
  void send(ConnectionId connection, Process& from, Action on_arrival);
  // Both ends hear of it, after what is on its way.
  void close(ConnectionId connection);
  // Loses all that is on its way on one connection, and closes it.
  void reset_any();
  void kill(Process& process);

  double loss = 0;  // The share of messages that have to be sent again.

 private:
  struct Connection {
    std::array<Process*, 2> ends;
    std::array<double, 2> last_arrival{};
    bool is_open = true;
    bool is_reset = false;
  };
  struct Event {
    Process* process;
    Action action;
  };

  void deliver(ConnectionId connection, size_t end, Action action);

  const uint64_t seed_;
  uint64_t draws_ = 0;
  double now_ = 0;
  std::multimap<double, Event> events_;
  std::vector<Connection> connections_{1};
};

}  // namespace flotilla::simulator
