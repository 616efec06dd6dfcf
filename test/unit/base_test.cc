#include <atomic>
#include <set>
#include <thread>

#include "base/bulk_writer.h"
#include "base/prefetch.h"
#include "base/queue.h"
#include "base/team.h"
#include "base/text.h"
#include "testing.h"

namespace flotilla::testing {

TEST_CASE("ids keep their published values") {
  CHECK(hash_text("") == 0x2D06800538D394C2);  // XXH3's own test vector.
  CHECK(hash_text("Male") == 0x2597FADC68973EE4);
  CHECK(mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF);  // SplitMix64's first output.
}

TEST_CASE("stages take every position once and in order, each well behind the one before") {
  for (size_t count = 0; count < 40; ++count) {
    std::vector<size_t> done(3);
    const auto stage = [&](size_t number) {
      return [&, number](size_t i) {
        REQUIRE(i == done[number]++);
        if (number > 0) REQUIRE(done[number - 1] > std::min(count - 1, i + 8));
      };
    };
    in_stages<4>(count, stage(0), stage(1), stage(2));
    CHECK(done == std::vector<size_t>(3, count));
  }
}

TEST_CASE("a stage runs for a whole burst at a time") {
  std::string calls;
  in_stages<2>(
      7, [&](size_t i) { calls += "abcdefg"[i]; }, [&](size_t i) { calls += "ABCDEFG"[i]; });
  CHECK(calls == "abcdefABgCDEFG");
}

TEST_CASE("permute is a permutation, and its seed matters") {
  for (const uint64_t size : {1, 2, 3, 16, 17, 1000}) {
    std::set<uint64_t> seen;
    size_t same = 0;
    for (uint64_t i = 0; i < size; ++i) {
      seen.insert(permute(1, size, i));
      same += permute(1, size, i) == permute(2, size, i) ? 1 : 0;
    }
    CHECK(seen.size() == size);
    CHECK(*seen.rbegin() == size - 1);
    CHECK(same < 8);
  }
}

TEST_CASE("numbers are read in decimal, and whole or not at all") {
  CHECK(parse_integer("010") == 10);
  CHECK(parse_integer("1e6") == 1'000'000);
  CHECK(parse_integer("1_000") == 1000);
  CHECK(parse_number("+.5") == 0.5);
  for (const char* text : {"", "1.5", "1x", "1e30"}) CHECK(!parse_integer(text));
  for (const char* text : {"", "nan", "inf", "1,5", "1e999", "+-1"}) CHECK(!parse_number(text));
}

TEST_CASE("users' text cannot forge a line or steer a terminal") {
  CHECK(printable("a\nb\x1b[2J\xff é") == "a\\x0ab\\x1b[2J\\xff é");
}

TEST_CASE("a full disk is an error that may pass") {
  const auto fill = [] { File::append("/dev/full").write(std::as_bytes(std::span("x"))); };
  CHECK(has(error_of<Error>(fill), "/dev/full: No space left"));
  CHECK(has(error_of([] { File::open("/no/such/file"); }), "/no/such/file"));
}

TEST_CASE("a team runs every member, and passes on what one throws") {
  Team team(3, "test");
  std::atomic<size_t> sum = 0;
  for (int round = 0; round < 100; ++round) team.run([&](size_t member) { sum += member + 1; });
  CHECK(sum == 600);
  CHECK_THROWS_AS(team.run([](size_t member) {
    if (member == 2) throw Error("no");
  }),
                  Error);
}

TEST_CASE("a queue keeps its order, and closing it ends the waits") {
  Queue<int> queue(2);
  std::thread producer([&] {
    for (int i = 0; queue.push(i); ++i) {
    }
  });
  for (int i = 0; i < 1000; ++i) CHECK(queue.pop() == i);
  queue.close();
  producer.join();
  CHECK(!queue.push(0));
}

TEST_CASE("a bulk file holds what was appended, wherever its pieces end") {
  constexpr size_t kPiece = 4 << 20;
  const Scratch scratch;
  const std::vector<float> values = random_floats(1, kPiece);
  for (const size_t size : {size_t{0}, size_t{5}, kPiece, 3 * kPiece + 1}) {
    const auto bytes = std::as_bytes(std::span(values)).first(size);
    BulkWriter file(scratch / "bulk");
    file.append(bytes.first(size / 3));
    file.append(bytes.subspan(size / 3));
    file.finish();
    const bool is_same = read_file(scratch / "bulk", 4 * kPiece) ==
                         std::string_view(reinterpret_cast<const char*>(bytes.data()), size);
    CHECK(is_same);
  }
}

TEST_CASE("sizes are written to three digits") {
  CHECK(bytes_text(12) == "12 B");
  CHECK(bytes_text(999'600) == "1 MB");
  CHECK(bytes_text(2.345e10) == "23.4 GB");
  CHECK(bytes_text(1.5e15) == "1500.00 TB");
}

}  // namespace flotilla::testing
