// The parts of TLS, of files that travel and of the curves, which no cluster test reaches.
#include <cstdlib>

#include "net/tunnel.h"
#include "roles/run/file_service.h"
#include "testing.h"
#include "watch/history.h"

namespace flotilla::testing {

TEST_CASE("a tunnel keeps its bytes whole across changes of key, and notices a changed one",
          "[checkout]") {
  const Scratch scratch;
  const std::string command = fmt::format("'{}/deploy/make-certs' '{}' host >/dev/null",
                                          FLOTILLA_SOURCE, (scratch / "").string());
  REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(concurrency-mt-unsafe)
  const net::Certificates certificates(
      {"", scratch / "ca.crt", scratch / "host.crt", scratch / "host.key"});
  net::Tunnel caller(certificates, {.is_caller = true, .bytes_per_key = 50'000});
  net::Tunnel listener(certificates, {});
  std::string wire;
  const auto pass = [&](net::Tunnel& from, net::Tunnel& to) {
    wire = from.take_output();
    to.feed(std::as_bytes(std::span(wire)));
  };
  for (bool is_open = false; !is_open; pass(listener, caller)) {
    caller.shake();
    pass(caller, listener);
    is_open = listener.shake();
  }
  std::string text;
  for (uint64_t turn = 0; turn < 20; ++turn) {
    text = "a secret " + std::string(draw(1, turn) % 40'000, 'x');
    const auto bytes = std::as_bytes(std::span(text));
    caller.write(bytes.first(5));
    caller.write(bytes.subspan(5));
    pass(caller, listener);
    CHECK(!has(wire, "secret"));
    std::string got(text.size(), ' ');
    REQUIRE(listener.read(std::as_writable_bytes(std::span(got))) == text.size());
    CHECK(got == text);
  }
  caller.write(std::as_bytes(std::span(text)));
  pass(caller, listener);
  wire[wire.size() / 2] ^= 1;
  CHECK(has(error_of<Error>([&] { listener.read(std::as_writable_bytes(std::span(text))); }),
            "TLS failed"));
}

TEST_CASE("nodes may read only what is saved, and write only what is not yet committed") {
  const Scratch scratch;
  Queue<std::string> errors(1);
  roles::FileService service({scratch / "out"}, "mark",
                             [&](net::ConnectionId /*to*/, cluster::Message reply) {
                               errors.push(reply.AsFileReply()->error);
                             });
  const auto is_allowed = [&](wire::FileVerb verb, const char* name, const char* mark = "mark") {
    service.take(1, {.verb = verb, .output_mark = mark, .name = name});
    return errors.pop_within(60) == "";
  };
  using enum wire::FileVerb;
  CHECK(is_allowed(Create, "checkpoints/.unfinished-1/part-0.bin"));
  CHECK(is_allowed(Create, ".unfinished-model-1/tables-0.safetensors"));
  CHECK(is_allowed(Exists, "model/manifest.json"));
  CHECK(!is_allowed(Exists, "model/manifest.json", "another"));
  for (const char* name : {"summary.json", "model/job.yaml", "checkpoints/step-1/part-0.bin",
                           ".unfinished-1/..", "/.unfinished-1/x"})
    CHECK(!is_allowed(Create, name));
  for (const char* name : {"model/../../x", "/etc/hosts", "logs/scheduler.log", ""})
    CHECK(!is_allowed(Exists, name));
}

TEST_CASE("a curve stays small, keeps its shape, and follows a job back") {
  watch::History::Curve curve;
  for (uint64_t step = 1; step <= 100'000; ++step) curve.add(step, static_cast<double>(step));
  CHECK(curve.points.size() <= 600);
  for (const auto& [step, value] : curve.points)
    CHECK(static_cast<double>(step) - value < static_cast<double>(curve.stride));
  curve.add(500, 1);
  CHECK(curve.points.back().step == 500);
  CHECK(curve.points.size() < 4);
}

}  // namespace flotilla::testing
