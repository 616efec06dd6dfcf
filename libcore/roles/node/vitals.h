#pragma once

#include "roles/node/work.h"
#include "watch/load_meter.h"
#include "watch/monitor.h"

namespace flotilla::roles {

// What a node tells of itself: in its heartbeats, and to those who watch it. Only its main thread
// calls it.
class Vitals {
 public:
  struct Facts {
    Assignment* own = nullptr;  // Null until it has joined.
    bool has_task = false;
    std::string state;
    bool is_connected = false;
  };

  Vitals(wire::Role role, const cluster::Environment& environment, bool trusts_network);

  // Adds what the host is like, and where the metrics are for one who calls `own_host`.
  void describe(wire::JoinT& join, const std::string& own_host) const;
  // To be called on every turn.
  void tick(const Facts& facts, double now);
  // The heartbeat, if one is due. They come quickly while training advances, so that the
  // scheduler's figures are fresh.
  std::optional<wire::BeatT> next_beat(Assignment& own, double now);

 private:
  std::string find_trouble(const Facts& facts, double now);

  const wire::Role role_;
  watch::Monitor monitor_;
  watch::LoadMeter meter_;
  bool has_new_load_ = false;
  double ticked_at_ = 0;
  double task_seconds_ = 0;
  double beat_at_ = 0;
  uint64_t beat_batches_ = 0;
  uint64_t beat_pulse_ = 0;
  uint64_t pulse_ = 0;
  double advanced_at_ = 0;
};

}  // namespace flotilla::roles
