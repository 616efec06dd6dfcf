// How schedulers agree through etcd on the one that leads a job. docs/standby.md lists the keys.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/queue.h"
#include "cluster/etcd.h"

namespace flotilla::cluster {

// Throws Error if there is none.
net::Address find_leader(Etcd& etcd, double seconds);

// One scheduler's part. It leads only while it knows that its lease lasts, which ends before etcd
// would let another lead, and etcd itself refuses the writes of any but the leader.
class Election {
 public:
  struct Outcome {
    std::optional<std::string> leader;  // Another, in words.
    std::optional<net::Address> address;
    std::optional<std::string> journal;  // The last that was seen, should etcd have lost it.
    std::optional<std::string> verdict;  // Set if the job has ended since the first `look`.
  };

  // `name` tells people who this is.
  Election(std::shared_ptr<Etcd> etcd, std::string name, double lease_seconds);
  ~Election();

  // Both throw Error if etcd is away. The first gives up any term, and the second tries once for a
  // new one.
  Outcome look();
  std::optional<Outcome> stand();
  bool leads() const;

  // These try while the term lasts, and end it if they fail.
  void publish(const net::Address& address);
  void store_journal(const std::string& journal);
  // It removes the journal.
  void store_verdict(const std::string& verdict);

 private:
  void store(const std::vector<Etcd::Change>& changes);
  Outcome read();
  void keep_lease(Queue<int>& stop);
  void resign();

  const std::shared_ptr<Etcd> etcd_;
  const std::string name_;
  const int64_t lease_seconds_;
  std::optional<int64_t> first_revision_;
  int64_t last_revision_ = 0;
  std::optional<std::string> journal_;
  std::string mark_;
  int64_t lease_ = 0;
  std::atomic<double> leads_until_{0};
  mutable std::atomic<bool> is_over_{true};
  std::unique_ptr<Queue<int>> stop_;
  std::thread keeper_;
};

}  // namespace flotilla::cluster
