#include "ps/server.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace flotilla::ps {

size_t max_request_header_bytes(const Layout& layout) {
  return 1024 + sizeof(uint32_t) * layout.tables.size();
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
      next_step_(options_.lanes),
      pulled_(2 * options_.lanes),
      pushes_(options_.lanes) {}

void Server::handle(net::Letter letter) {
  if (letter.closed) {
    attached_.erase(letter.from);
    return;
  }
  wire::RequestT& request = request_;
  request.job_id.clear();  // Unpacking skips what is absent.
  request.counts.clear();
  net::verified<wire::Request>(letter.header->span()).UnPackTo(&request);
  if (request.verb == wire::Verb::Attach && request.job_id == options_.job_id) {
    attached_.insert(letter.from);
  } else if (!attached_.contains(letter.from)) {
    throw net::BadMessage("it belongs to another job");
  } else if (request.verb == wire::Verb::Pull) {
    pull(letter, request);
  } else if (request.verb == wire::Verb::Push) {
    push(letter, request);
  } else {
    throw net::BadMessage("a request is of no known kind");
  }
}

size_t Server::row_floats(const std::vector<uint32_t>& counts) const {
  if (counts.size() != store_.layout().tables.size()) {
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
  const size_t rows = row_floats(request.counts);
  const table::Keys wanted = keys(letter, request.counts, 0);
  if (options_.synchronous) {
    if (phase_ == Phase::kStaged && request.step == step_ + 1) commit_step();
    if (request.step != step_) {
      throw net::BadMessage("a pull is for step {}, but step {} is open", request.step, step_);
    }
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
    store_.read_rows(wanted, Unknown::kCreate, floats, kept.rows.data());
  } else {
    store_.read_rows(wanted, Unknown::kZeros, floats);
  }
  std::array<net::Bytes, 2> payload{reply.lease->span()};
  if (request.wants_dense) {
    payload[1] = std::as_bytes(store_.dense().weights());
    reply.loan = store_.dense().lend();
  }
  reply.header = net::packed(wire::ReplyT{.number = request.number});
  reply.payload = payload;
  send_(letter.from, std::move(reply));
}

// Fills in all of `push` but the payload, which it returns.
net::BufferPool::Lease Server::take(net::Letter& letter, const wire::RequestT& request,
                                    Push& push) {
  const bool has_dense = request.dense_lanes > 0;
  const size_t rows = row_floats(request.counts);
  push.counts = request.counts;
  push.dense_lanes = request.dense_lanes;
  push.examples = request.examples;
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
  const bool repeated = request.step < next_step_[request.lane];
  if (!options_.synchronous) {
    if (repeated) return answer(caller, true);
    const bool finite = store_.stage({&push.gradient, 1});
    if (finite) {
      store_.commit(push.examples);
      next_step_[request.lane] = request.step + 1;
    }
    return answer(caller, finite);
  }

  if (request.step > step_) {
    throw net::BadMessage("a push is for step {}, but step {} is open", request.step, step_);
  }
  if (request.step < step_) return answer(caller, true);
  if (phase_ != Phase::kCollecting) return answer(caller, phase_ == Phase::kStaged);
  unanswered_.push_back(caller);
  if (repeated) return;
  for (size_t lane = request.lane; lane < end_lane; ++lane) {
    if (std::exchange(next_step_[lane], step_ + 1) > step_)
      throw net::BadMessage("two pushes hold one lane");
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

void Server::commit_step() {
  uint64_t examples = 0;
  for (const Push& push : pushes_) examples += push.payload ? push.examples : 0;
  store_.commit(examples);
  for (Push& push : pushes_) push.payload.reset();
  lanes_in_ = 0;
  phase_ = Phase::kCollecting;
  ++step_;
}

void Server::answer(Caller caller, bool finite) {
  send_(caller.connection, {net::packed(wire::ReplyT{.number = caller.number, .finite = finite})});
}

}  // namespace flotilla::ps
