#include "ps/client.h"

#include <cmath>
#include <utility>

#include "ps/server.h"

namespace flotilla::ps {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

template <class Float>
std::span<Float> rows_of(const KeyPlan& keys, size_t group, size_t count, Float* rows) {
  return {rows + keys.rows_start(group), keys.rows_start(group + count) - keys.rows_start(group)};
}

std::array<std::vector<Run>, 2> runs_of(const Layout& layout, const table::ShardSet& shards,
                                        std::span<const size_t> state_sizes) {
  std::array<std::vector<Run>, 2> runs;
  Run whole;
  for (const table::Block& block :
       table::dense_blocks(layout, table::ShardSet().set(), Home::kShards)) {
    const size_t planes = 1 + (state_sizes.empty() ? 0 : state_sizes[block.parameter]);
    whole = {whole.offset + whole.size, planes * block.size};
    if (!shards[block.shard]) continue;
    join_run(runs[0], {block.start(layout), block.size});
    join_run(runs[1], whole);
  }
  return runs;
}

}  // namespace

Client::Client(const Layout& layout, Options options, Pulse& pulse)
    : options_(std::move(options)),
      max_reply_bytes_(256 + max_norm_bytes(layout)),
      pulse_(pulse),
      network_(options_.security, net::Network::Traffic::kTensors) {
  network_.set_link_timeout(options_.connect_seconds);
  for (size_t server = 0; server < options_.servers.size(); ++server) {
    Link link{0, runs_of(layout, shards().shards_of(server), options_.state_sizes),
              runs_of(layout, shards().primaries_of(server), options_.state_sizes)};
    if (shards().shards_of(server).any()) {
      link.connection = cluster::dial(network_, options_.servers[server], *this,
                                      options_.connect_seconds, pulse_);
      network_.send(
          link.connection,
          {net::packed(wire::RequestT{.job_id = options_.formation_id,
                                      .steps_per_epoch = options_.horizon.steps_per_epoch,
                                      .rows_per_epoch = options_.horizon.rows_per_epoch,
                                      .epochs = options_.horizon.epochs,
                                      .first_period = options_.calendar.first_period,
                                      .first_step = options_.calendar.first_step,
                                      .period_steps = options_.calendar.steps,
                                      .skips_empty_steps = options_.calendar.skips_empty_steps})});
    }
    const std::lock_guard lock(mutex_);
    links_.push_back(std::move(link));
  }
}

Client::~Client() {
  network_.shut_down();
}

void Client::send(wire::RequestT& request, const KeyPlan& keys, std::span<const uint32_t> groups,
                  const float* rows, const float* dense, const Pending& pending) {
  thread_local std::vector<uint32_t> counts;
  thread_local std::vector<net::Bytes> payload;
  const Link& link = links_[pending.server];
  if (groups.empty()) return;
  counts.clear();
  payload.clear();
  for (const uint32_t group : groups) {
    const table::Keys own = keys.keys(group);
    counts.insert(counts.end(), own.counts.begin(), own.counts.end());
    payload.push_back(std::as_bytes(own.ids));
  }
  for (const uint32_t group : groups) {
    if (rows != nullptr) payload.push_back(std::as_bytes(rows_of(keys, group, 1, rows)));
  }
  for (const Run run : link.pushed[request.whole ? 1 : 0]) {
    if (dense != nullptr) payload.push_back(std::as_bytes(std::span(dense + run.offset, run.size)));
  }
  request.counts.swap(counts);
  post(request, payload, pending);
  request.counts.swap(counts);
}

void Client::post(wire::RequestT& request, std::span<const net::Bytes> payload,
                  const Pending& pending) {
  uint64_t bytes = 0;
  for (const net::Bytes part : payload) bytes += part.size();
  {
    const std::lock_guard lock(mutex_);
    ++pending.ticket->pending_;
    pending_.emplace(request.number = ++last_number_, pending);
    request_bytes_ += bytes;
  }
  const net::ConnectionId to = links_[pending.server].connection;
  request.split_bytes = options_.splits && bytes > kFrameBytes ? bytes : 0;
  if (request.split_bytes > 0) post_frames(request, std::exchange(payload, {}), to);
  network_.send(to, {net::packed(request), payload});
}

// A connection queues only so many frames, so those of a huge request are larger.
void Client::post_frames(const wire::RequestT& request, std::span<const net::Bytes> payload,
                         net::ConnectionId to) {
  constexpr size_t kMostFrames = 64;
  const size_t frame_bytes =
      std::max<size_t>(kFrameBytes, (request.split_bytes + kMostFrames - 1) / kMostFrames);
  const wire::RequestT header{
      .verb = wire::Verb::Frame, .number = request.number, .split_bytes = request.split_bytes};
  std::vector<net::Bytes> frame;
  uint64_t done = 0;
  for (net::Bytes part : payload) {
    while (!part.empty()) {
      frame.push_back(part.first(std::min(part.size(), frame_bytes - done % frame_bytes)));
      part = part.subspan(frame.back().size());
      done += frame.back().size();
      if (done % frame_bytes != 0 && done < request.split_bytes) continue;
      network_.send(to, {net::packed(header), frame});
      frame.clear();
      ++frames_;
    }
  }
}

void Client::send_to_all(Ticket& ticket, wire::RequestT& request) {
  for (size_t server = 0; server < links_.size(); ++server) {
    if (shards().shards_of(server).any()) post(request, {}, {&ticket, server});
  }
}

void Client::send_totals(Ticket& ticket, uint64_t step, optim::Stage stage,
                         const optim::Sums& totals) {
  wire::RequestT request{.verb = wire::Verb::Measure,
                         .step = step,
                         .stage = static_cast<uint8_t>(stage),
                         .norms = totals.words()};
  send_to_all(ticket, request);
}

void Client::assign(Ticket& ticket, const float* dense) {
  wire::RequestT request{.verb = wire::Verb::Assign};
  for (size_t server = 0; server < links_.size(); ++server) {
    std::vector<net::Bytes> payload;
    for (const Run run : links_[server].pushed[0])
      payload.push_back(std::as_bytes(std::span(dense + run.offset, run.size)));
    if (!payload.empty()) post(request, payload, {&ticket, server});
  }
}

void Client::poll(Ticket& ticket) {
  wire::RequestT request{.verb = wire::Verb::Poll};
  send_to_all(ticket, request);
}

Client::Progress Client::progress() {
  const std::lock_guard lock(mutex_);
  Progress least{UINT64_MAX, UINT64_MAX, UINT64_MAX, INFINITY};
  for (size_t server = 0; server < links_.size(); ++server) {
    if (shards().shards_of(server).none()) continue;
    const Progress& own = links_[server].progress;
    least = {std::min(least.batches, own.batches), std::min(least.examples, own.examples),
             std::min(least.slowest, own.slowest), std::min(least.loss_scale, own.loss_scale)};
  }
  return least;
}

void Client::pull(Ticket& ticket, const KeyPlan& keys, const Pull& pull) {
  wire::RequestT request{.verb = wire::Verb::Pull,
                         .step = pull.step,
                         .lane = static_cast<uint32_t>(pull.lane),
                         .wants_dense = pull.dense != nullptr,
                         .creates_rows = pull.trains,
                         .whole = pull.whole};
  ++pulls_;
  for (size_t server = 0; server < links_.size(); ++server) {
    const auto& [groups, primaries] = shards().route(server);
    request.wanted_groups = static_cast<uint32_t>(primaries);
    const std::span<float> rows =
        rows_of(keys, primaries > 0 ? groups[0] : 0, primaries, pull.rows);
    send(request, keys, std::span(groups).first(pull.trains ? groups.size() : primaries), nullptr,
         nullptr, {&ticket, server, rows, pull.dense, pull.whole});
  }
}

void Client::expect(const KeyPlan& keys) {
  if (!options_.sends_hints || keys.all_keys().ids.empty()) return;
  for (size_t server = 0; server < links_.size(); ++server) {
    wire::RequestT request{.verb = wire::Verb::Expect};
    size_t bytes = 0;
    for (const uint32_t group : shards().route(server).groups) {
      std::ranges::copy(keys.keys(group).counts, std::back_inserter(request.counts));
      bytes += keys.keys(group).ids.size_bytes();
    }
    if (bytes == 0) continue;
    net::BufferPool::Lease ids = hints_.take(bytes);
    std::byte* next = ids->data();
    for (const uint32_t group : shards().route(server).groups)
      next = std::ranges::copy(std::as_bytes(keys.keys(group).ids), next).out;
    const net::Bytes payload = ids->span();
    network_.send(links_[server].connection, {net::packed(request), {&payload, 1}, std::move(ids)});
  }
}

void Client::push(Ticket& ticket, const KeyPlan& keys, const Push& push) {
  wire::RequestT request{.verb = wire::Verb::Push,
                         .step = push.step,
                         .lane = static_cast<uint32_t>(push.lane),
                         .examples = static_cast<uint32_t>(push.account.examples),
                         .dense_lanes = static_cast<uint32_t>(push.dense_lanes),
                         .lanes = static_cast<uint32_t>(push.lanes),
                         .bad_rows = static_cast<uint32_t>(push.account.bad_rows),
                         .row_sum = push.account.row_sum,
                         .wants_norms = push.wants_norms,
                         .stats = {push.stats.begin(), push.stats.end()},
                         .weight = static_cast<uint32_t>(push.weight),
                         .whole = push.whole,
                         .has_overflowed = push.has_overflowed};
  for (const Part& part : push.parts) part.pack(request.parts);
  ++pushes_;
  for (size_t server = 0; server < links_.size(); ++server) {
    send(request, keys, shards().route(server).groups, push.rows,
         push.dense_lanes > 0 ? push.dense : nullptr, {&ticket, server});
  }
}

void Client::count(Counters& counters) {
  const std::lock_guard lock(mutex_);
  counters["pulls"] += pulls_;
  counters["pushes"] += pushes_;
  if (options_.splits) counters["frames"] += frames_;
  counters["requests"] += last_number_;
  counters["request_bytes"] += request_bytes_;
  counters["reply_bytes"] += reply_bytes_;
}

bool Client::wait(Ticket& ticket, bool is_patient) {
  std::unique_lock lock(mutex_);
  while (true) {
    is_patient ? pulse_.beat() : pulse_.check();
    if (failure_) std::rethrow_exception(failure_);
    if (ticket.pending_ == 0) return std::exchange(ticket.finite_, true);
    const Pulse::Wait wait(pulse_, options_.servers[pending_.begin()->second.server].number);
    changed_.wait_for(lock, kPollInterval);
  }
}

void Client::fail(const std::exception_ptr& cause) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = cause;
  changed_.notify_all();
}

void Client::abort(const std::exception_ptr& cause) {
  fail(cause);
  network_.shut_down();
}

void Client::place(net::ConnectionId from, std::span<const std::byte> header,
                   uint64_t payload_bytes, std::vector<std::span<std::byte>>& into) {
  const uint64_t number = net::verified<wire::Reply>(header).number();
  const std::lock_guard lock(mutex_);
  const auto found = pending_.find(number);
  if (found == pending_.end() || links_[found->second.server].connection != from || failure_) {
    throw net::BadMessage("it sent a reply that was not asked for");
  }
  const Pending& pending = found->second;
  into.push_back(std::as_writable_bytes(pending.rows));
  for (const Run run : links_[pending.server].pulled[pending.whole ? 1 : 0]) {
    if (pending.dense == nullptr) break;
    into.push_back(std::as_writable_bytes(std::span(pending.dense + run.offset, run.size)));
  }
  reply_bytes_ += payload_bytes;
  for (const auto part : into) payload_bytes -= part.size();
  if (payload_bytes != 0) throw net::BadMessage("it sent a reply of the wrong size");
}

void Client::received(net::ConnectionId /*from*/, Buffer<std::byte>& header) {
  const auto& reply = net::verified<wire::Reply>(header.span());
  std::unique_lock lock(mutex_);
  Ticket& ticket = *pending_.at(reply.number()).ticket;
  links_[pending_.at(reply.number()).server].progress = {reply.batches(), reply.examples(),
                                                         reply.slowest(), reply.loss_scale()};
  pending_.erase(reply.number());
  if (const auto* norms = reply.norms())
    data::add_words({norms->data(), norms->size()}, ticket.norms);
  ticket.finite_ = ticket.finite_ && reply.finite();
  if (--ticket.pending_ > 0) return;
  lock.unlock();
  changed_.notify_all();
}

void Client::closed(net::ConnectionId connection, const std::string& reason) {
  std::unique_lock lock(mutex_);
  size_t server = 0;  // If no link has the connection, it is the one being made.
  while (server < links_.size() && links_[server].connection != connection) ++server;
  lock.unlock();
  if (server == options_.servers.size()) return;
  fail(std::make_exception_ptr(cluster::PeerLost(options_.servers[server], "lost", reason)));
}

}  // namespace flotilla::ps
