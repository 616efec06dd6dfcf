#pragma once

#include <memory>
#include <mutex>

#include "net/mailbox.h"
#include "ps/server.h"
#include "roles/work.h"

namespace flotilla::roles {

// Some shards, and the port at which they are pulled and pushed. A pserver is this, and a worker
// has one where there are no pservers. One thread may serve while another calls the rest.
class ShardHost {
 public:
  explicit ShardHost(Assignment& own);
  ~ShardHost();

  const net::Address& address() const { return address_; }
  void set_up(const wire::ServeT& task);
  // Answers requests for a moment. False before `set_up`.
  bool serve();
  // It also reports the payloads' bytes so far.
  void save(wire::DoneT& done);

 private:
  void handle(net::Letter letter);
  void count_rows();

  Assignment& own_;
  const Job& job_;
  net::Mailbox mailbox_;
  net::Network network_;
  net::Address address_;
  size_t rank_ = 0;
  std::mutex mutex_;  // Guards the store, once it is being served.
  std::unique_ptr<table::Store> store_;
  std::unique_ptr<ps::Server> server_;
  uint64_t request_bytes_ = 0;
  uint64_t reply_bytes_ = 0;
};

}  // namespace flotilla::roles
