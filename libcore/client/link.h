#pragma once

#include "client/desk.h"
#include "optim/program.h"
#include "ps/client.h"

namespace flotilla::client {

// A program's calls as requests to the shards of one formation. Each function waits for its
// replies.
class Link {
 public:
  Link(roles::Assignment& own, const wire::StartT& start);

  void pull(const Desk::Held& call, size_t lane, uint64_t step);
  // With no call the step is empty. When it returns, every copy of every shard has applied it.
  void push(const Desk::Held& call, size_t lane, uint64_t step);
  void assign(const std::map<size_t, std::vector<float>>& first_values);
  void count(Counters& counters) { client_->count(counters); }

 private:
  void plan(const Call* call);
  void add_up(const Call& call);
  void settle_norms(uint64_t step);

  const roles::Job& job_;
  const Layout& layout_;
  const optim::Program program_;
  const cluster::ShardMap shards_;
  ps::KeyPlan keys_;
  Desk::Held call_;  // The client may use its memory for as long as that lasts.
  Buffer<float> rows_;
  Buffer<float> dense_;
  optim::Sums sums_;
  ps::Client::Ticket ticket_;
  const std::unique_ptr<ps::Client> client_;  // Last, so that it ends first.
};

}  // namespace flotilla::client
