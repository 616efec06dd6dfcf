#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "checkpoint/part_writer.h"
#include "ps/keeper.h"
#include "roles/node/work.h"

namespace flotilla::roles {

// Some shards, and the port and the thread that serve them. A pserver is this, and a worker has one
// where there are no pservers.
class ShardHost {
 public:
  explicit ShardHost(Assignment& own);
  ~ShardHost();

  void describe(wire::ReadyT& ready) const;
  // Does its part of a task. False if it has none.
  bool perform(const cluster::Message& task, wire::DoneT& done);

 private:
  // The serving thread gives way to it.
  std::unique_lock<std::mutex> lock();
  ps::Keeper& keeper();
  void serve(const wire::ServeT& task);
  void prove_links(const wire::ServeT& task);
  void start_afresh(const wire::ServeT& task, size_t lanes);
  void fetch(const wire::FetchT& task);
  void snapshot(const wire::SnapshotT& task, wire::DoneT& done);

  void run();
  double work(std::optional<net::Letter> letter);
  void handle(net::Letter letter);
  void count_rows();
  void check_room(size_t table);

  Assignment& own_;
  const Job& job_;
  net::Mailbox mailbox_;
  net::Network network_;
  net::Address address_;
  std::atomic<int> waiting_{0};
  std::atomic<bool> is_stopping_{false};

  std::mutex mutex_;  // Guards all below.
  std::unique_ptr<checkpoint::PartWriter> writer_;
  std::unique_ptr<ps::Keeper> keeper_;
  table::ShardSet primaries_;
  std::map<net::ConnectionId, cluster::Peer> sources_;
  std::set<net::ConnectionId> former_sources_;  // A last piece may be on its way.
  std::optional<uint64_t> unreported_copies_;   // Their formation.
  bool is_loading_ = false;
  double counted_at_ = 0;
  uint64_t request_bytes_ = 0;
  uint64_t reply_bytes_ = 0;
  std::thread thread_;
};

}  // namespace flotilla::roles
