// A pserver's store, alone and behind a client.
#include <deque>

#include "partner.h"
#include "parts.h"
#include "ps/client.h"
#include "ps/server.h"
#include "stores.h"

namespace flotilla::bench {
namespace {

using optim::Rule;

[[noreturn]] void serve(const Layout& layout, Rule rule, size_t rows, Partner::Line line) {
  table::Store store = make_store(layout, rule);
  fill(store, rows, [](size_t, double) {});
  net::Mailbox mailbox(ps::max_request_header_bytes(layout),
                       ps::max_request_payload_bytes(layout, kKeys));
  net::Network network;
  ps::Server server(
      store, {.synchronous = false}, mailbox.buffers(),
      [&](net::ConnectionId to, net::Outgoing reply) { network.send(to, std::move(reply)); });
  server.open({"job"});
  line.tell(network.listen({"127.0.0.1"}, mailbox).port);
  while (true) server.handle(mailbox.letters().pop().value());
}

// Rounds as an asynchronous worker makes them, with no compute: each one's pull leaves before the
// push of the one before. The seconds of a round.
double time_rounds(const Layout& layout, Rule rule, size_t table_rows, size_t turns) {
  const Partner partner([&](Partner::Line line) { serve(layout, rule, table_rows, line); });
  const cluster::ShardMap shards = cluster::ShardMap::even(1);
  const size_t keys = std::min(kKeys, table_rows);
  std::deque<ps::KeyPlan> plans;
  std::vector<uint64_t> ids(keys);
  const std::vector<uint8_t> present(keys, 1);
  // Every row has its turn before any has another, so none is in a cache.
  for (size_t first = 0; plans.empty() || first < table_rows; first += keys) {
    for (size_t i = 0; i < keys; ++i) ids[i] = permute(1, table_rows, first + i);
    plans.emplace_back(layout, shards).build(keys, ids.data(), present.data());
  }

  struct Round {
    Buffer<float> rows;
    Buffer<float> dense;
    ps::Client::Ticket pulled;
    ps::Client::Ticket pushed;
  };
  std::array<Round, 3> rounds;
  for (Round& round : rounds) {
    round.rows.reset(plans[0].row_floats());
    round.dense.reset(layout.dense_size);
  }
  Pulse pulse;
  ps::Client client(layout, {{{"pserver", {"127.0.0.1", partner.line().hear()}}}, shards, "job"},
                    pulse);
  const auto pull = [&](size_t step) {
    Round& round = rounds[step % rounds.size()];
    invariant(client.wait(round.pushed));
    client.pull(round.pulled, plans[step % plans.size()],
                {step, true, round.rows.data(), round.dense.data()});
  };
  pull(0);
  constexpr size_t kSteps = 6;  // Timed together, since replies come in bursts.
  const double seconds = median_seconds(turns / kSteps, [&](size_t turn) {
    for (size_t step = turn * kSteps; step < (turn + 1) * kSteps; ++step) {
      pull(step + 1);
      Round& round = rounds[step % rounds.size()];
      client.wait(round.pulled);
      client.push(round.pushed, plans[step % plans.size()],
                  {step, 0, {keys + 1}, round.rows.data(), round.dense.data(), 1});
    }
  });
  return seconds / kSteps;
}

}  // namespace

Figures sparse(size_t table_rows) {
  const double seconds = time_rounds(make_layout(1), Rule::kAdagrad, table_rows, 2000);
  return {{"keys_per_second", kKeys / seconds}};
}

Figures dense() {
  const double seconds = time_rounds(make_layout(kDenseBytes / sizeof(float)), Rule::kSgd, 0, 180);
  return {{"bytes_per_second", 2 * kDenseBytes / seconds}};
}

// The worst overhead from a million rows on, and the longest of the pulls that grew the table.
Figures growth(size_t table_rows) {
  constexpr size_t kRowBytes = sizeof(uint64_t) + 2 * kWidth * sizeof(float);
  const Layout layout = make_layout(1);
  const double before = peak_resident_bytes();
  table::Store store = make_store(layout, Rule::kAdagrad);
  double ratio = 0;
  double pause = 0;
  fill(store, table_rows, [&](size_t rows, double seconds) {
    if (rows >= 1'000'000) {
      ratio = std::max(ratio, (peak_resident_bytes() - before) / (rows * kRowBytes));
    }
    pause = std::max(pause, seconds);
  });
  return {{"ratio", ratio}, {"pause_seconds", pause}};
}

}  // namespace flotilla::bench
