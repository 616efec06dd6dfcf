#include "ps/server.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace flotilla::ps {

size_t max_norm_bytes(const Layout& layout) {
  return 3 * layout.parameters.size() * optim::Sums::kWords * sizeof(uint64_t);
}

size_t max_request_header_bytes(const Layout& layout) {
  constexpr size_t kPartsAndStats = 1 << 20;
  return kPartsAndStats + max_norm_bytes(layout) +
         sizeof(uint32_t) * layout.tables.size() * table::kShards;
}

uint64_t max_request_payload_bytes(const Layout& layout, size_t batch_size) {
  uint64_t bytes = layout.dense_size * sizeof(float);
  for (const TableLayout& table : layout.tables) {
    bytes += batch_size * table.columns.size() * (sizeof(uint64_t) + table.width * sizeof(float));
  }
  return bytes +
         batch_size * layout.most_items * (sizeof(uint64_t) + layout.widest_row() * sizeof(float));
}

Server::Server(table::Store& store, Options options, net::BufferPool& buffers, Send send)
    : store_(store),
      options_(std::move(options)),
      buffers_(buffers),
      send_(std::move(send)),
      ledger_(data::Ledger::empty(options_.lanes)),
      pulled_(2 * options_.lanes),
      frames_(buffers, options_.max_payload_bytes),
      pushes_(options_.lanes),
      has_pushed_(options_.lanes) {}

void Server::open(Formation formation) {
  formation_ = std::move(formation);
  for (Pulled& kept : pulled_) kept.counts.clear();  // Rows may have moved.
  has_diverged_.assign(options_.lanes, false);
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
  if (!options_.synchronous) store_.set_ticks(ledger.batches());
}

void Server::attach(net::ConnectionId from, const wire::RequestT& request) {
  attached_.insert(from);
  if (request.epochs == 0) return;
  horizon_ = {request.steps_per_epoch, request.rows_per_epoch, request.epochs};
  calendar_ = {request.first_period, request.first_step, request.period_steps,
               request.skips_empty_steps};
  store_.set_period(calendar_.period_at(ledger_.step()));
}

wire::RequestT& Server::unpack(const net::Letter& letter) {
  request_.job_id.clear();  // Unpacking skips what is absent.
  request_.counts.clear();
  for (auto* words : {&request_.norms, &request_.stats, &request_.parts}) words->clear();
  net::verified<wire::Request>(letter.header->span()).UnPackTo(&request_);
  return request_;
}

void Server::handle(net::Letter letter) {
  if (letter.closed) {
    attached_.erase(letter.from);
    fenced_.erase(letter.from);
    frames_.drop(letter.from);
    return;
  }
  if (fenced_.contains(letter.from)) return;
  const wire::RequestT& request = unpack(letter);
  if (request.verb == wire::Verb::Attach && !formation_.id.empty() &&
      request.job_id == formation_.id) {
    attach(letter.from, request);
  } else if (!attached_.contains(letter.from)) {
    throw net::BadMessage("it belongs to another job, or is out of date");
  } else if (request.verb == wire::Verb::Frame) {
    frames_.add(letter, request.number, request.split_bytes);
  } else {
    if (request.split_bytes > 0)
      letter.payload = frames_.take(letter.from, request.number, request.split_bytes);
    serve(std::move(letter), request);
  }
}

void Server::serve(net::Letter letter, const wire::RequestT& request) {
  if (request.verb == wire::Verb::Pull) {
    is_staged() && request.step == step_ + 1 ? await_quorum(std::move(letter))
                                             : pull(letter, request);
  } else if (request.verb == wire::Verb::Push) {
    options_.synchronous ? push_to_step(letter, request) : push_at_once(letter, request);
  } else if (request.verb == wire::Verb::Measure) {
    take_totals(letter, request);
  } else if (request.verb == wire::Verb::Expect) {
    row_floats(request.counts, false);
    store_.expect(keys(letter, request.counts, 0, false));
  } else if (request.verb == wire::Verb::Assign) {
    assign(letter, request);
  } else if (request.verb == wire::Verb::Poll) {
    answer({letter.from, request.number}, true);
  } else {
    throw net::BadMessage("a request is of no known kind");
  }
}

void Server::assign(const net::Letter& letter, const wire::RequestT& request) {
  const std::span<float> weights = store_.dense().weights();
  keys(letter, {}, store_.dense().size(), false);
  if (ledger_.batches() > 0 || is_staged()) throw net::BadMessage("first values have come late");
  if (letter.payload)
    std::ranges::copy(letter.payload->span(), std::as_writable_bytes(weights).begin());
  answer({letter.from, request.number}, true);
}

void Server::count(Counters& counters) const {
  if (!options_.synchronous) counters["most_lead"] = most_lead_;
  if (const table::Spill* spill = store_.spill())
    std::tie(counters["rows_read_ahead"], counters["rows_read_late"]) = spill->reads();
  if (store_.dense_update_calls() > 0)
    counters["shard_optimizer_calls"] = store_.dense_update_calls();
}

wire::ReplyT Server::reply_to(uint64_t number) const {
  const auto scale =
      static_cast<float>(options_.scaling ? ledger_.loss_scale.now(*options_.scaling) : 0);
  if (options_.synchronous) return {.number = number, .loss_scale = scale};
  return {.number = number,
          .batches = ledger_.batches(),
          .examples = ledger_.total().examples,
          .slowest = std::ranges::min(ledger_.lanes, {}, &data::Ledger::Lane::batches).batches,
          .loss_scale = scale};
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

size_t Server::row_floats(const std::vector<uint32_t>& counts, bool whole) const {
  const size_t tables = store_.layout().tables.size();
  if (tables == 0 ? !counts.empty() : counts.empty() || counts.size() % tables != 0) {
    throw net::BadMessage("a request has other tables");
  }
  if (whole && options_.synchronous) throw net::BadMessage("a synchronous request is of geo");
  return store_.row_floats(counts, whole);
}

// The ids that start the payload, once its size and their shards have been checked.
table::Keys Server::keys(const net::Letter& letter, const std::vector<uint32_t>& counts,
                         size_t trailing_floats, bool whole) const {
  const size_t count = std::accumulate(counts.begin(), counts.end(), size_t{0});
  const size_t bytes = letter.payload ? letter.payload->size() : 0;
  if (bytes != count * sizeof(uint64_t) + trailing_floats * sizeof(float)) {
    throw net::BadMessage("a request's payload does not match its header");
  }
  if (count == 0) return {counts, {}, whole};
  const std::span ids(reinterpret_cast<const uint64_t*>(letter.payload->data()), count);
  if (store_.shards().all()) return {counts, ids, whole};
  for (const uint64_t id : ids) {
    if (!store_.shards()[table::shard_of(id)]) throw net::BadMessage("an id is another pserver's");
  }
  return {counts, ids, whole};
}

// A lane pulls for at most one step beyond the one that it has yet to push.
Server::Pulled& Server::pulled(const wire::RequestT& request) {
  if (request.lane >= options_.lanes) throw net::BadMessage("a request is for no lane of this job");
  return pulled_[2 * request.lane + (options_.synchronous ? 0 : request.step % 2)];
}

size_t Server::whole_primary_floats() const {
  const table::DenseStore& dense = store_.dense();
  size_t floats = 0;
  for (size_t b = 0; b < dense.blocks().size(); ++b) {
    if (formation_.primaries[dense.blocks()[b].shard])
      floats += dense.whole_start(b + 1) - dense.whole_start(b);
  }
  return floats;
}

void Server::copy_whole_primaries(float* to) {
  table::DenseStore& dense = store_.dense();
  for (size_t b = 0; b < dense.blocks().size(); ++b) {
    if (formation_.primaries[dense.blocks()[b].shard])
      to = std::ranges::copy(dense.state(b), std::ranges::copy(dense.weights(b), to).out).out;
  }
}

void Server::pull(const net::Letter& letter, const wire::RequestT& request) {
  row_floats(request.counts, request.whole);
  const table::Keys wanted = keys(letter, request.counts, 0, request.whole);
  const size_t rows = store_.row_floats(
      wanted.counts.first(
          std::min(wanted.counts.size(), request.wanted_groups * store_.layout().tables.size())),
      request.whole);
  const size_t copied = rows + (request.whole ? whole_primary_floats() : 0);
  if (options_.synchronous && request.step != step_) {
    throw net::BadMessage("a pull is for step {}, but step {} is open", request.step, step_);
  }
  // Rows are copied, since the next request may change them while the reply is on its way.
  net::Outgoing reply{.lease = buffers_.take(copied * sizeof(float))};
  auto* floats = reinterpret_cast<float*>(reply.lease->data());
  using Unknown = table::Store::Unknown;
  if (request.creates_rows) {
    Pulled& kept = pulled(request);
    kept.counts = request.counts;
    kept.ids.assign(wanted.ids.begin(), wanted.ids.end());
    kept.moves = store_.moves();
    kept.rows.resize(wanted.ids.size());
    store_.read_rows(wanted, Unknown::kCreate, floats, kept.rows.data(), rows);
  } else {
    store_.read_rows(wanted, Unknown::kZeros, floats, nullptr, rows);
  }
  payload_.assign(1, reply.lease->span());
  if (request.whole) {
    copy_whole_primaries(floats + rows);
  } else if (request.wants_dense) {
    for (const Run run : pulled_runs_) {
      payload_.push_back(std::as_bytes(store_.dense().weights().subspan(run.offset, run.size)));
    }
    reply.loan = store_.dense().lend();
  }
  reply.header = net::packed(reply_to(request.number));
  reply.payload = payload_;
  send_(letter.from, std::move(reply));
}

}  // namespace flotilla::ps
