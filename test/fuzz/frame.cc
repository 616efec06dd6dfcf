// The frames of one connection. The first byte says to whom they go.
#include <cstring>

#include "cluster/control.h"
#include "cluster/membership.h"
#include "net/handshake.h"
#include "net/prefix.h"
#include "ps/keeper.h"
#include "small_model.h"
#include "targets.h"

namespace flotilla::fuzz {
namespace {

enum Listener : char { kGreeter, kScheduler, kSynchronousHost, kAsynchronousHost, kListeners };

std::string frame(net::Bytes header, const std::string& payload = "") {
  const net::Prefix prefix{.header_bytes = static_cast<uint32_t>(header.size()),
                           .payload_bytes = payload.size()};
  return std::string(reinterpret_cast<const char*>(&prefix), sizeof prefix) +
         std::string(reinterpret_cast<const char*>(header.data()), header.size()) + payload;
}

// Defaults are written out too, so that a mutation can change them.
std::string request_frame(const wire::RequestT& request, const std::string& payload = "") {
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceDefaults(true);
  builder.Finish(wire::Request::Pack(builder, &request));
  return frame(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())), payload);
}

std::vector<std::string> frame_seeds() {
  using wire::Verb;
  const std::string id(8, '\1');
  const std::string gradient = id + std::string(sizeof(float) * (testing::kRowWidth + 3), '\0');
  const std::string attach = request_frame({.job_id = "job/1"});
  const std::string step =
      attach +
      request_frame({.verb = Verb::Pull, .counts = {1}, .wants_dense = true, .creates_rows = true},
                    id) +
      request_frame(
          {.verb = Verb::Push, .counts = {1}, .examples = 1, .dense_lanes = 1, .stats = {1}},
          gradient) +
      request_frame({.verb = Verb::Frame, .number = 1, .split_bytes = gradient.size()}, gradient) +
      request_frame({.verb = Verb::Push,
                     .number = 1,
                     .lane = 1,
                     .counts = {1},
                     .examples = 1,
                     .dense_lanes = 1,
                     .split_bytes = gradient.size()}) +
      request_frame({.verb = Verb::Pull, .step = 1, .counts = {1}}, id) +
      request_frame({.verb = Verb::Poll});
  const std::string merged = request_frame(
      {.verb = Verb::Push, .counts = {1}, .dense_lanes = 1, .parts = {0, 0, 2, 5, 0, 9}}, gradient);
  const std::string copy = request_frame(
      {.verb = Verb::Copy, .job_id = "job", .shards = cluster::pack(~table::ShardSet())});
  wire::DoneT done;
  done.shards =
      std::make_unique<wire::HoldingT>(wire::HoldingT{.formation = 1,
                                                      .shards = cluster::pack(~table::ShardSet()),
                                                      .ledger = data::Ledger::empty(2).pack()});
  const auto control = [](auto body) {
    return char{kScheduler} + frame(cluster::encode(cluster::message(std::move(body))).header);
  };
  const std::string greeting = frame(net::Handshake(net::Handshake::Side::kCaller, "").open());
  return {char{kGreeter} + greeting + greeting,
          control(wire::JoinT{.node_id = "7", .host = "host", .cores = {0, 1}}),
          control(std::move(done)),
          char{kSynchronousHost} + step,
          char{kAsynchronousHost} + step,
          char{kAsynchronousHost} + attach + merged + copy + copy};
}

// Each part gets memory of exactly its size, so that a read past it is seen.
void for_each_frame(std::string_view input, net::BufferPool& pool,
                    const std::function<void(net::Letter)>& take) {
  for (net::Prefix prefix; input.size() >= sizeof prefix;) {
    std::memcpy(&prefix, input.data(), sizeof prefix);
    input.remove_prefix(sizeof prefix);
    prefix.check(input.size(), true);
    if (prefix.payload_bytes > input.size() - prefix.header_bytes) return;
    const auto cut = [&](size_t size) {
      Buffer<std::byte> bytes(size);
      std::copy_n(reinterpret_cast<const std::byte*>(input.data()), size, bytes.data());
      input.remove_prefix(size);
      return pool.exchange(bytes);
    };
    net::Letter letter{.from = 1, .header = cut(prefix.header_bytes)};
    if (prefix.payload_bytes > 0) letter.payload = cut(prefix.payload_bytes);
    take(std::move(letter));
  }
}

void hear_control(const net::Letter& letter) {
  const cluster::Message message = cluster::decode(letter.header->span());
  if (const wire::DoneT* done = message.AsDone()) cluster::Holding::of(done->shards.get());
  if (const wire::JoinT* join = message.AsJoin())
    cluster::Membership({1, 1}, {1, 1}, {}).add(1, *join, 0).describe();
}

void run_frames(std::string_view input) {
  if (input.empty()) return;
  const auto listener = static_cast<uint8_t>(input[0]) % kListeners;
  input.remove_prefix(1);
  net::BufferPool pool;
  if (listener == kScheduler) return for_each_frame(input, pool, hear_control);
  if (listener == kGreeter) {
    net::Handshake handshake(net::Handshake::Side::kListener, "token");
    for_each_frame(input, pool,
                   [&](net::Letter letter) { handshake.receive(letter.header->span()); });
    return invariant(!handshake.succeeded());
  }
  static const Layout layout = testing::small_layout(3);
  const std::vector<uint64_t> all = cluster::pack(~table::ShardSet());
  ps::Keeper keeper(layout,
                    {"job",
                     {.optimizers = std::vector<optim::Optimizer>(3)},
                     2,
                     listener == kSynchronousHost,
                     1 << 16},
                    pool, [](net::ConnectionId /*to*/, const net::Outgoing& reply) {
                      for (const net::Bytes part : reply.payload) Checksum().add(part);
                    });
  wire::ServeT task;
  task.shards = task.primaries = all;
  task.ledger = data::Ledger::empty(2).pack();
  task.quorum = 1;
  keeper.serve(1, task);
  for_each_frame(input, pool, [&](net::Letter letter) { keeper.handle(std::move(letter)); });
}

}  // namespace

Target frame_target() {
  return {frame_seeds, run_frames};
}

}  // namespace flotilla::fuzz
