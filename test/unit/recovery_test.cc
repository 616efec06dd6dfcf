// The limits that end a recovery or a save.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/part_writer.h"
#include "roles/scheduler/outages.h"
#include "testing.h"

namespace flotilla::testing {

TEST_CASE("three failures count as in one place if they are within the slack") {
  const auto gives_up = [](uint64_t slack) {
    roles::Outages outages(100);
    bool has_verdict = false;
    for (const uint64_t batches : {1000, 990, 1005}) {
      outages.add({wire::Outcome::Failed, "lost"}, true, 0);
      has_verdict = outages.locate(batches, slack, batches).has_value();
      outages.end(1);
    }
    return has_verdict;
  };
  CHECK(gives_up(20));
  CHECK(!gives_up(10));
}

TEST_CASE("a disk that takes nothing holds a save up for a while, and then fails it") {
  const Scratch scratch;
  const Path pipe = scratch / "part";
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  std::string error;
  checkpoint::PartWriter writer({pipe, 0, 0.05, [](uint64_t /*bytes*/) {},
                                 [&](const auto& /*part*/, const auto& why) { error = why; }});
  const std::vector<std::byte> piece(1 << 20);
  size_t taken = 0;
  for (; taken < 20 && error.empty(); ++taken) writer.add(piece);
  CHECK(taken < 10);
  CHECK(has(error, "the disk has taken nothing"));
  ::close(::open(pipe.c_str(), O_RDONLY | O_NONBLOCK));  // The writer's thread can now end.
}

}  // namespace flotilla::testing
