#include "ps/client.h"

#include <future>
#include <thread>

#include "net/mailbox.h"
#include "small_model.h"
#include "testing.h"

namespace flotilla::testing {

TEST_CASE("a client blames a pserver only while it waits for it") {
  constexpr int kServer = 7;
  const Layout layout = small_layout(1);
  net::Mailbox unanswered(1024, 1024);
  net::Network server;
  Pulse pulse;
  ps::Client client(layout,
                    {{{"pserver", server.listen({"127.0.0.1"}, unanswered), kServer}},
                     cluster::ShardMap::even(1)},
                    pulse);
  ps::KeyPlan none(layout, client.shards());
  none.build(0, nullptr, nullptr);
  Buffer<float> rows(none.row_floats());
  ps::Client::Ticket ticket;
  client.pull(ticket, none, {.rows = rows.data()});
  CHECK(pulse.awaited(60) == Pulse::kNobody);

  auto waiting = std::async(std::launch::async, [&] { client.wait(ticket); });
  const double deadline = monotonic_seconds() + 60;
  while (pulse.awaited(60) != kServer && monotonic_seconds() < deadline) std::this_thread::yield();
  CHECK(monotonic_seconds() < deadline);
  pulse.cancel();
  CHECK_THROWS_AS(waiting.get(), Cancelled);
}

TEST_CASE("a wait excuses a standstill between its rounds, but not once its thread sticks") {
  Pulse pulse;
  { const Pulse::Wait round(pulse, 7); }
  CHECK(pulse.awaited(60) == 7);
  const Pulse::Wait stuck(pulse, 7);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(pulse.awaited(0.01) == Pulse::kNobody);
}

}  // namespace flotilla::testing
