#include "ps/server.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace flotilla::ps {

size_t max_request_header_bytes(const Layout& layout) {
  return 1024 + sizeof(uint32_t) * layout.tables.size() * table::kShards;
}

uint64_t max_request_payload_bytes(const Layout& layout, size_t batch_size) {
  uint64_t bytes = layout.dense_size * sizeof(float);
  for (const TableLayout& table : layout.tables) {
    bytes += batch_size * table.columns.size() * (sizeof(uint64_t) + table.width * sizeof(float));
  }
  return bytes;
}

Server::Server(table::Store& store, Options options, net::BufferPool& buffers, Send send)
    : store_(store),
      options_(std::move(options)),
      buffers_(buffers),
      send_(std::move(send)),
      ledger_(data::Ledger::empty(options_.lanes)),
      pulled_(2 * options_.lanes),
      pushes_(options_.lanes),
      has_pushed_(options_.lanes) {}

void Server::open(Formation formation) {
  formation_ = std::move(formation);
  for (Pulled& kept : pulled_) kept.counts.clear();  // Rows may have moved.
  pulled_runs_.clear();
  const table::DenseStore& dense = store_.dense();
  for (size_t b = 0; b < dense.blocks().size(); ++b) {
    if (formation_.primaries[dense.blocks()[b].shard])
      join_run(pulled_runs_, {dense.start(b), dense.blocks()[b].size});
  }
}

void Server::fence() {
  formation_.id.clear();
  fenced_.merge(attached_);
  early_pulls_.clear();
  early_pullers_.clear();
  if (phase_ != Phase::kStaged) drop_step();
}

void Server::settle(uint64_t step) {
  is_staged() && step == step_ + 1 ? commit_step() : drop_step();
}

void Server::adopt(const data::Ledger& ledger) {
  invariant(ledger.lanes.size() == options_.lanes);
  drop_step();
  ledger_ = ledger;
  step_ = ledger.step();
  store_.set_updates(ledger.updates);
}

wire::RequestT& Server::unpack(const net::Letter& letter) {
  request_.job_id.clear();  // Unpacking skips what is absent.
  request_.counts.clear();
  net::verified<wire::Request>(letter.header->span()).UnPackTo(&request_);
  return request_;
}

void Server::handle(net::Letter letter) {
  if (letter.closed) {
    attached_.erase(letter.from);
    fenced_.erase(letter.from);
    return;
  }
  if (fenced_.contains(letter.from)) return;
  const wire::RequestT& request = unpack(letter);
  if (request.verb == wire::Verb::Attach && !formation_.id.empty() &&
      request.job_id == formation_.id) {
    attached_.insert(letter.from);
  } else if (!attached_.contains(letter.from)) {
    throw net::BadMessage("it belongs to another job, or is out of date");
  } else if (request.verb == wire::Verb::Pull) {
    is_staged() && request.step == step_ + 1 ? await_quorum(std::move(letter))
                                             : pull(letter, request);
  } else if (request.verb == wire::Verb::Push) {
    push(letter, request);
  } else {
    throw net::BadMessage("a request is of no known kind");
  }
}

void Server::await_quorum(net::Letter letter) {
  if (std::ranges::count(early_pullers_, letter.from) == 0) early_pullers_.push_back(letter.from);
  early_pulls_.push_back(std::move(letter));
  if (early_pullers_.size() < formation_.quorum) return;
  commit_step();
  early_pullers_.clear();
  try {
    for (const net::Letter& early : early_pulls_) pull(early, unpack(early));
  } catch (...) {
    early_pulls_.clear();
    throw;
  }
  early_pulls_.clear();
}

size_t Server::row_floats(const std::vector<uint32_t>& counts) const {
  const size_t tables = store_.layout().tables.size();
  if (tables == 0 ? !counts.empty() : counts.empty() || counts.size() % tables != 0) {
    throw net::BadMessage("a request has other tables");
  }
  return store_.row_floats(counts);
}

// The ids that start the payload, once its size and their shards have been checked.
table::Keys Server::keys(const net::Letter& letter, const std::vector<uint32_t>& counts,
                         size_t trailing_floats) const {
  const size_t count = std::accumulate(counts.begin(), counts.end(), size_t{0});
  const size_t bytes = letter.payload ? letter.payload->size() : 0;
  if (bytes != count * sizeof(uint64_t) + trailing_floats * sizeof(float)) {
    throw net::BadMessage("a request's payload does not match its header");
  }
  if (count == 0) return {counts, {}};
  const std::span ids(reinterpret_cast<const uint64_t*>(letter.payload->data()), count);
  if (store_.shards().all()) return {counts, ids};
  for (const uint64_t id : ids) {
    if (!store_.shards()[table::shard_of(id)]) throw net::BadMessage("an id is another pserver's");
  }
  return {counts, ids};
}

// A lane pulls for at most one step beyond the one that it has yet to push.
Server::Pulled& Server::pulled(const wire::RequestT& request) {
  if (request.lane >= options_.lanes) throw net::BadMessage("a request is for no lane of this job");
  return pulled_[2 * request.lane + (options_.synchronous ? 0 : request.step % 2)];
}

void Server::pull(const net::Letter& letter, const wire::RequestT& request) {
  row_floats(request.counts);
  const table::Keys wanted = keys(letter, request.counts, 0);
  const size_t rows = store_.row_floats(wanted.counts.first(
      std::min(wanted.counts.size(), request.wanted_groups * store_.layout().tables.size())));
  if (options_.synchronous && request.step != step_) {
    throw net::BadMessage("a pull is for step {}, but step {} is open", request.step, step_);
  }
  // Rows are copied, since the next request may change them while the reply is on its way.
  net::Outgoing reply{.lease = buffers_.take(rows * sizeof(float))};
  auto* floats = reinterpret_cast<float*>(reply.lease->data());
  using Unknown = table::Store::Unknown;
  if (request.creates_rows) {
    Pulled& kept = pulled(request);
    kept.counts = request.counts;
    kept.ids.assign(wanted.ids.begin(), wanted.ids.end());
    kept.rows.resize(wanted.ids.size());
    store_.read_rows(wanted, Unknown::kCreate, floats, kept.rows.data(), rows);
  } else {
    store_.read_rows(wanted, Unknown::kZeros, floats, nullptr, rows);
  }
  payload_.assign(1, reply.lease->span());
  if (request.wants_dense) {
    for (const Run run : pulled_runs_) {
      payload_.push_back(std::as_bytes(store_.dense().weights().subspan(run.offset, run.size)));
    }
    reply.loan = store_.dense().lend();
  }
  reply.header = net::packed(wire::ReplyT{.number = request.number});
  reply.payload = payload_;
  send_(letter.from, std::move(reply));
}

// Fills in all of `push` but the payload, which it returns.
net::BufferPool::Lease Server::take(net::Letter& letter, const wire::RequestT& request,
                                    Push& push) {
  const bool has_dense = request.dense_lanes > 0;
  const size_t rows = row_floats(request.counts);
  push.counts = request.counts;
  push.dense_lanes = request.dense_lanes;
  push.account = {request.examples, request.bad_rows, request.row_sum};
  const table::Keys pushed =
      keys(letter, push.counts, rows + (has_dense ? store_.dense().size() : 0));
  auto payload = letter.payload ? std::move(letter.payload) : buffers_.take(sizeof(float));
  auto* floats = reinterpret_cast<float*>(payload->data() + pushed.ids.size_bytes());
  push.gradient = {request.lane, pushed, floats, has_dense ? floats + rows : nullptr};

  const Pulled& kept = pulled(request);
  if (kept.counts == push.counts && std::ranges::equal(kept.ids, pushed.ids)) {
    push.rows = kept.rows;
    push.gradient.found = push.rows.data();
  }
  return payload;
}

void Server::push(net::Letter& letter, const wire::RequestT& request) {
  const size_t end_lane = size_t{request.lane} + request.lanes;
  if (request.lanes == 0 || end_lane > options_.lanes ||
      (!options_.synchronous && (request.dense_lanes == 0 || request.lanes > 1))) {
    throw net::BadMessage("a push is not for a lane of this job");
  }
  Push& push = arriving_;
  net::BufferPool::Lease payload = take(letter, request, push);

  const Caller caller{letter.from, request.number};
  if (!options_.synchronous) {
    data::Ledger::Lane& lane = ledger_.lanes[request.lane];
    if (request.step < lane.batches) return answer(caller, true);
    if (request.step > lane.batches) throw net::BadMessage("a push leaves out a batch");
    const bool finite = store_.stage({&push.gradient, 1});
    if (finite) {
      commit(push.account.examples);
      ++lane.batches;
      lane.account += push.account;
    }
    return answer(caller, finite);
  }

  if (request.step > step_) {
    throw net::BadMessage("a push is for step {}, but step {} is open", request.step, step_);
  }
  if (request.step < step_) return answer(caller, true);
  if (phase_ != Phase::kCollecting) return answer(caller, phase_ == Phase::kStaged);
  unanswered_.push_back(caller);
  if (has_pushed_[request.lane]) return;
  for (size_t lane = request.lane; lane < end_lane; ++lane) {
    if (has_pushed_[lane]) throw net::BadMessage("two pushes hold one lane");
    has_pushed_[lane] = true;
  }
  push.payload = std::move(payload);
  std::swap(pushes_[request.lane], push);
  lanes_in_ += request.lanes;
  if (lanes_in_ == options_.lanes) stage_step();
}

void Server::stage_step() {
  gradients_.clear();
  size_t covered = 0;
  for (const Push& push : pushes_) {
    if (!push.payload) continue;  // An earlier lane's push stands for this one.
    if (push.dense_lanes > 0 && push.gradient.lane == covered) covered += push.dense_lanes;
    gradients_.push_back(push.gradient);
  }
  if (covered != options_.lanes) throw net::BadMessage("the dense gradients leave out a lane");
  phase_ = store_.stage(gradients_) ? Phase::kStaged : Phase::kNotFinite;
  for (const Caller caller : unanswered_) answer(caller, phase_ == Phase::kStaged);
  unanswered_.clear();
}

void Server::commit(uint64_t examples) {
  options_.before_commit();
  store_.commit(examples);
  ledger_.updates = store_.updates();
}

void Server::commit_step() {
  uint64_t examples = 0;
  for (size_t lane = 0; lane < options_.lanes; ++lane) {
    ++ledger_.lanes[lane].batches;
    if (!pushes_[lane].payload) continue;
    ledger_.lanes[lane].account += pushes_[lane].account;
    examples += pushes_[lane].account.examples;
  }
  commit(examples);
  ++step_;
  drop_step();
}

void Server::drop_step() {
  for (Push& push : pushes_) push.payload.reset();
  has_pushed_.assign(options_.lanes, false);
  lanes_in_ = 0;
  unanswered_.clear();
  phase_ = Phase::kCollecting;
}

void Server::answer(Caller caller, bool finite) {
  send_(caller.connection, {net::packed(wire::ReplyT{.number = caller.number, .finite = finite})});
}

}  // namespace flotilla::ps
