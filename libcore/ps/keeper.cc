#include "ps/keeper.h"

#include <algorithm>
#include <utility>

#include "cluster/control.h"
#include "cluster/placement.h"

namespace flotilla::ps {
namespace {

constexpr uint64_t kShortPassBytes = 4 << 20;
constexpr size_t kMostPasses = 4;  // Where training changes rows as fast as they are copied.

}  // namespace

Keeper::Keeper(const Layout& layout, const Options& options, net::BufferPool& buffers,
               Server::Send send)
    : job_id_(options.job_id),
      synchronous_(options.synchronous),
      buffers_(buffers),
      send_(std::move(send)),
      store_(layout, options.store, backend::cpu_device()),
      codec_(store_),
      server_(store_,
              {options.lanes, options.synchronous, [this] { before_commit(); },
               options.max_payload_bytes, options.scaling},
              buffers, send_) {}

wire::HoldingT Keeper::holding() const {
  return {.formation = formation_,
          .shards = cluster::pack(held_),
          .ledger = server_.ledger().pack(),
          .is_staged = server_.is_staged()};
}

bool Keeper::handle(net::Letter letter) {
  if (letter.closed) outflows_.erase(letter.from);
  if (const auto inflow = inflows_.find(letter.from); inflow != inflows_.end()) {
    if (!letter.closed) {
      take(letter, inflow->second);
    } else if (copies_from(letter.from)) {
      inflow->second.state = Inflow::State::kBroken;
    } else {
      inflows_.erase(inflow);
    }
    return true;
  }
  const wire::Request* request =
      letter.closed ? nullptr : &net::verified<wire::Request>(letter.header->span());
  const wire::Verb verb = request != nullptr ? request->verb() : wire::Verb::Attach;
  verb == wire::Verb::Copy ? give(letter.from, *request) : server_.handle(std::move(letter));
  return verb != wire::Verb::Poll;
}

void Keeper::halt() {
  server_.fence();
  if (!std::exchange(fetching_, std::nullopt)) return;
  for (auto& [source, inflow] : inflows_) inflow.state = Inflow::State::kDropped;
}

void Keeper::serve(uint64_t formation, const wire::ServeT& task) {
  const data::Ledger ledger = data::Ledger::unpack(task.ledger);
  if (held_.none()) {
    server_.adopt(ledger);
  } else if (synchronous_) {
    server_.settle(ledger.step());
    invariant(server_.ledger().agrees_with(ledger));
  }
  for (auto& [source, inflow] : inflows_) inflow.state = Inflow::State::kDropped;
  held_ = cluster::unpack_set(task.shards);
  hold(held_);
  formation_ = formation;
  server_.open({cluster::formation_id(job_id_, formation), cluster::unpack_set(task.primaries),
                task.quorum});
}

// Sweeps know rows and blocks by their numbers, which change here.
void Keeper::hold(const table::ShardSet& shards) {
  const bool drops_rows = store_.rows_in(~shards) > 0;
  if (drops_rows || shards != store_.shards()) {
    while (snapshot_) advance_snapshot();
    for (auto& [target, outflow] : outflows_) outflow.is_pass_over = true;
  }
  if (drops_rows) outflows_.clear();
  store_.hold(shards);
}

void Keeper::before_commit() {
  if (snapshot_) snapshot_->before_commit();
  for (auto& [target, outflow] : outflows_) outflow.sweep->before_commit();
}

// A copy whose sweep has gone starts over, which is safe since pieces overwrite.
void Keeper::give(net::ConnectionId to, const wire::Request& request) {
  wire::RequestT fields;
  request.UnPackTo(&fields);
  const table::ShardSet shards = cluster::unpack_set(fields.shards);
  if (fields.job_id != job_id_ || (shards & ~held_).any()) {
    throw net::BadMessage("it asks for shards that are not here");
  }
  Outflow& outflow = outflows_[to];
  if (!outflow.sweep) {
    outflow.sweep = std::make_unique<table::Sweep>(store_, shards, table::Sweep::Kind::kCopy,
                                                   [this](std::span<const std::byte> piece) {
                                                     given_ = buffers_.take(piece.size());
                                                     std::ranges::copy(piece, given_->data());
                                                   });
  }
  if (outflow.is_pass_over || outflow.is_last != fields.is_last_pass) {
    outflow.sweep->rewind(outflow.is_last = fields.is_last_pass);
  }
  constexpr size_t kMostTries = 16;
  outflow.is_pass_over = false;
  for (size_t i = 0; i < kMostTries && !given_ && !outflow.is_pass_over; ++i) {
    outflow.is_pass_over = !outflow.sweep->advance();
  }
  const net::Bytes payload = given_ ? given_->span() : net::Bytes();
  send_(to, {net::packed(wire::ReplyT{.ends_pass = outflow.is_pass_over}),
             {&payload, 1},
             std::move(given_)});
}

void Keeper::copy(net::ConnectionId source, const table::ShardSet& shards) {
  store_.admit(shards);
  ask(source, inflows_[source] = {shards});
}

void Keeper::ask(net::ConnectionId source, Inflow& inflow) {
  if (fetching_) inflow.state = Inflow::State::kLastPass;
  send_(source, {net::packed(wire::RequestT{.verb = wire::Verb::Copy,
                                            .job_id = job_id_,
                                            .shards = cluster::pack(inflow.shards),
                                            .is_last_pass = fetching_.has_value()})});
}

void Keeper::take(net::Letter& letter, Inflow& inflow) {
  using State = Inflow::State;
  if (inflow.state == State::kDropped) return;
  const bool ends_pass = net::verified<wire::Reply>(letter.header->span()).ends_pass();
  if (letter.payload && letter.payload->size() > 0) {
    codec_.absorb(table::Piece::view(letter.payload->span()), inflow.shards);
    inflow.pass_bytes += letter.payload->size();
  }
  if (ends_pass && inflow.state == State::kLastPass) {
    inflow.state = State::kWhole;
    return end_fetch();
  }
  if (ends_pass && !fetching_ &&
      (std::exchange(inflow.pass_bytes, 0) < kShortPassBytes || ++inflow.passes == kMostPasses)) {
    inflow.state = State::kCaughtUp;
    return;
  }
  ask(letter.from, inflow);
}

bool Keeper::has_caught_up() const {
  const auto count = [&](Inflow::State state) {
    return std::ranges::count(inflows_, state, [](const auto& each) { return each.second.state; });
  };
  return count(Inflow::State::kCaughtUp) > 0 && count(Inflow::State::kCopying) == 0;
}

bool Keeper::copies_from(net::ConnectionId source) const {
  const auto found = inflows_.find(source);
  return found != inflows_.end() && found->second.state < Inflow::State::kWhole;
}

std::optional<net::ConnectionId> Keeper::broken_copy() const {
  for (const auto& [source, inflow] : inflows_) {
    if (inflow.state == Inflow::State::kBroken) return source;
  }
  return std::nullopt;
}

void Keeper::fetch(uint64_t formation, data::Ledger ledger) {
  fetching_.emplace(formation, std::move(ledger));
  table::ShardSet shards = held_;
  for (const auto& [source, inflow] : inflows_) {
    if (copies_from(source)) shards |= inflow.shards;
  }
  hold(shards);
  for (auto& [source, inflow] : inflows_) {
    if (inflow.state == Inflow::State::kCaughtUp) ask(source, inflow);
  }
  end_fetch();
}

void Keeper::end_fetch() {
  const auto is_open = [&](const auto& each) { return copies_from(each.first); };
  if (!fetching_ || std::ranges::any_of(inflows_, is_open)) return;
  held_ = store_.shards();
  formation_ = fetching_->first;
  server_.adopt(fetching_->second);
  fetching_.reset();
}

void Keeper::snapshot(const table::ShardSet& shards, table::PieceSink sink,
                      std::function<void()> end) {
  snapshot_ = std::make_unique<table::Sweep>(store_, shards, table::Sweep::Kind::kSnapshot,
                                             std::move(sink));
  end_snapshot_ = std::move(end);
}

void Keeper::advance_snapshot() {
  if (!snapshot_ || snapshot_->advance()) return;
  snapshot_.reset();
  std::exchange(end_snapshot_, nullptr)();
}

}  // namespace flotilla::ps
