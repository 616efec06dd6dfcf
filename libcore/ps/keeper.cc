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
  take_deferred();
  store_.relieve();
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
  const bool drops_rows = store_.would_drop(shards);
  if (drops_rows || shards != store_.shards()) {
    while (snapshot_) advance_snapshot();
    for (auto& [target, outflow] : outflows_) outflow.is_pass_over = true;
  }
  store_.hold(shards);
  if (!drops_rows) return;
  std::erase_if(outflows_, [&](const auto& each) { return (each.second.shards & ~shards).any(); });
  for (auto& [target, outflow] : outflows_) outflow.sweep->restart();
}

void Keeper::before_commit() {
  if (snapshot_) snapshot_->before_commit();
  for (auto& [target, outflow] : outflows_) outflow.sweep->before_commit();
}

void Keeper::give(net::ConnectionId to, const wire::Request& request) {
  wire::RequestT fields;
  request.UnPackTo(&fields);
  const table::ShardSet shards = cluster::unpack_set(fields.shards);
  if (fields.job_id != job_id_ || (shards & ~held_).any()) {
    throw net::BadMessage("it asks for shards that are not here");
  }
  Outflow& outflow = outflows_[to];
  if (!outflow.sweep) {
    outflow.shards = shards;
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
  if (inflow.state == State::kDropped || inflow.state == State::kBroken) return;
  const bool ends_pass = net::verified<wire::Reply>(letter.header->span()).ends_pass();
  if (letter.payload && letter.payload->size() > 0) {
    const table::Piece piece = table::Piece::view(letter.payload->span());
    if (store_.is_staged() && (piece.header.may_remove_rows() || store_.spill() != nullptr))
      return deferred_.push_back(std::move(letter));
    codec_.absorb(piece, inflow.shards);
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

void Keeper::take_deferred() {
  if (deferred_.empty() || store_.is_staged()) return;
  for (net::Letter& letter : std::exchange(deferred_, {})) {
    if (const auto inflow = inflows_.find(letter.from); inflow != inflows_.end())
      take(letter, inflow->second);
  }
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
  take_deferred();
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

bool Keeper::snapshot(const table::ShardSet& shards, table::PieceSink sink,
                      std::function<void()> end, uint64_t base_batches) {
  std::optional<table::Changes> changes = store_.take_changes();
  const auto [batches, covered] = std::exchange(last_cut_, {server_.ledger().batches(), shards});
  if (base_batches == 0 || base_batches != batches || (shards & ~covered).any()) changes.reset();
  const bool is_delta = changes.has_value();
  snapshot_ = std::make_unique<table::Sweep>(store_, shards, table::Sweep::Kind::kSnapshot,
                                             std::move(sink), std::move(changes));
  end_snapshot_ = std::move(end);
  return is_delta;
}

void Keeper::note_loaded() {
  store_.take_changes();
  last_cut_ = {server_.ledger().batches(), held_};
}

void Keeper::advance_snapshot() {
  if (!snapshot_ || snapshot_->advance()) return;
  snapshot_.reset();
  std::exchange(end_snapshot_, nullptr)();
}

}  // namespace flotilla::ps
