#pragma once

#include "cluster/membership.h"
#include "roles/job/forecast.h"
#include "roles/scheduler/effects.h"

namespace flotilla::roles {

// Has a whole cluster measured for strategy.auto: first its links, and then, with those quiet, its
// ops. It is a state machine with no sockets and no clock, and does not survive a node's loss.
class Tuner {
 public:
  // Each attempt is a formation of its own.
  Tuner(const Job& job, const EarlierRun& earlier, cluster::Membership& members, Effects& effects,
        uint64_t attempt, double now);

  // Returns the failure of a node in this attempt, if that is what it hears.
  const wire::FailureT* hear(cluster::Member& member, const cluster::Message& message);
  // Null until all is measured.
  const Measures* advance(double now);

 private:
  using Members = std::vector<cluster::Member*>;

  void assign(cluster::Member& member, cluster::Message task, double now);
  void survey_nodes();
  void take(const wire::FindingsT& found);

  const Job& job_;
  cluster::Membership& members_;
  Effects& effects_;
  const uint64_t attempt_;
  Members workers_;  // With the accelerators.
  const Members servers_;
  Members computers_;  // Those that will run the layers.
  size_t rows_ = 1;
  bool has_timed_links_ = false;
  Measures measures_;
};

}  // namespace flotilla::roles
