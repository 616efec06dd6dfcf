#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "roles/run/verdict.h"

namespace flotilla::roles {

// The times from a fault until training goes on, and when to give up. Times are passed in.
class Outages {
 public:
  explicit Outages(double timeout) : timeout_(timeout) {}

  // Starts an outage, or adds to the one that is open. `interrupts` says that training was running.
  void add(Verdict cause, bool interrupts, double now);
  // Starts one that is no fault, such as the wait for a node's successor.
  void await(Verdict cause, double now);
  // Two nodes, by their numbers, have lost each other in a formation.
  void add_broken_link(int one, int other, uint64_t formation);
  // The links that have broken in more than one formation, each with its older node first.
  std::vector<std::pair<int, int>> broken_links() const;
  // The verdict if such a link was the last thing to fail.
  std::optional<Verdict> lasting_breach() const;
  void mend_breach() {
    if (open_) open_->is_of_link = false;
  }
  // To be told once the halted nodes have shown how far training got. Returns the verdict if it has
  // failed there, give or take `slack` batches, too often.
  std::optional<Verdict> locate(uint64_t batches, uint64_t slack, uint64_t step);
  // The verdict, once the time is up.
  std::optional<Verdict> overdue(const std::string& missing, double now) const;

  struct Ended {
    double seconds;
    bool had_fault;
    std::optional<uint64_t> reached;  // The step that was open, if training was interrupted.
  };
  std::optional<Ended> end(double now);
  bool is_open() const { return open_.has_value(); }

 private:
  struct Open {
    Verdict cause;
    double since;
    bool had_fault = false;
    bool is_unlocated = false;
    bool is_of_link = false;  // The cause is one that has broken before.
    std::optional<uint64_t> reached;
    std::map<std::pair<int, int>, std::set<uint64_t>> broken_links;  // With the formations.
  };

  const double timeout_;
  std::optional<Open> open_;
  std::multiset<uint64_t> failures_;  // The batches that had been trained.
};

}  // namespace flotilla::roles
