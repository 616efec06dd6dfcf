#include "net/network.h"

#include <cstring>

#include "base/team.h"
#include "cluster/control.h"
#include "net/handshake.h"
#include "net/mailbox.h"
#include "schemas/parameters_generated.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using net::Handshake;
using Side = Handshake::Side;

// The answer, which is empty if there is none.
std::vector<std::byte> pass(const std::vector<std::byte>& message, Handshake& to) {
  return to.receive(message).value_or(std::vector<std::byte>());
}

// Plays both sides to the end, and returns every byte that they exchanged.
std::string shake(Handshake& caller, Handshake& listener) {
  std::string heard;
  std::vector<std::byte> message = caller.open();
  for (bool to_listener = true; !message.empty(); to_listener = !to_listener) {
    heard.append(reinterpret_cast<const char*>(message.data()), message.size());
    message = pass(message, to_listener ? listener : caller);
  }
  return heard;
}

net::Letter next_letter(net::Mailbox& mailbox) {
  auto letter = mailbox.letters().pop_within(60);
  if (!letter) throw Error("no letter came");
  return std::move(*letter);
}

}  // namespace

TEST_CASE("the token is proved and never sent") {
  Handshake caller(Side::kCaller, "open sesame");
  Handshake listener(Side::kListener, "open sesame");
  CHECK(shake(caller, listener).find("sesame") == std::string::npos);
  CHECK(caller.succeeded());
  CHECK(listener.succeeded());
}

TEST_CASE("both sides learn of another token or version") {
  const auto refusals = [](Handshake caller, Handshake listener) {
    shake(caller, listener);
    CHECK(!caller.succeeded());
    CHECK(!listener.succeeded());
    return caller.refusal() + " | " + listener.refusal();
  };
  CHECK(has(refusals({Side::kCaller, "a"}, {Side::kListener, "b"}), "TOKEN | has another token"));
  CHECK(has(refusals({Side::kCaller, ""}, {Side::kListener, "b"}), "this process has none"));
  const std::string versions = refusals({Side::kCaller, "", 2}, {Side::kListener, "", 1});
  CHECK(has(versions, "version 1, not 2"));
  CHECK(has(versions, "version 2, not 1"));
}

TEST_CASE("a recorded proof does not open another connection") {
  Handshake caller(Side::kCaller, "secret");
  Handshake first(Side::kListener, "secret");
  Handshake second(Side::kListener, "secret");
  const auto proof = pass(pass(caller.open(), first), caller);
  pass(caller.open(), second);
  pass(proof, second);
  pass(proof, first);
  CHECK(first.succeeded());
  CHECK(!second.succeeded());
}

TEST_CASE("messages arrive whole and in order, until one is over the limit") {
  constexpr size_t kFloats = 1 << 18;
  const std::vector<float> tensor = random_floats(1, kFloats + 1);
  net::Mailbox inbox(256, kFloats * sizeof(float));
  net::Mailbox replies(256, 0);
  net::Network server(net::Security{"token"});
  net::Network client(net::Security{"token"});
  const auto connection = client.connect(server.listen({"127.0.0.1"}, inbox), replies, 60);
  const auto send = [&](size_t floats) {
    const auto bytes = std::as_bytes(std::span(tensor).first(floats));
    const std::array payload{bytes.first(3), bytes.subspan(3)};
    client.send(connection, {net::packed(wire::ReplyT{.number = floats}), payload});
  };
  for (const size_t floats : {kFloats, size_t{1}, kFloats / 3, kFloats + 1}) send(floats);
  for (const size_t floats : {kFloats, size_t{1}, kFloats / 3}) {
    const net::Letter letter = next_letter(inbox);
    CHECK(net::verified<wire::Reply>(letter.header->span()).number() == floats);
    REQUIRE(letter.payload->size() == floats * sizeof(float));
    CHECK(
        std::ranges::equal(letter.payload->span(), std::as_bytes(std::span(tensor).first(floats))));
  }
  CHECK(has(next_letter(inbox).closed.value_or(""), "over the limit"));
  CHECK(next_letter(replies).closed);
}

TEST_CASE("threads that overfill one socket keep their messages whole and in order") {
  constexpr size_t kSenders = 3;
  constexpr size_t kEach = 8;
  const std::vector<float> tensor = random_floats(1, 2 << 20);
  const auto part = [&](uint64_t number) {
    return std::as_bytes(std::span(tensor)).subspan(draw(1, number) % (4 * tensor.size()));
  };
  Loans loans;
  net::Mailbox inbox(256, tensor.size() * sizeof(float));
  net::Mailbox replies(256, 0);
  net::Network server;
  net::Network client;
  const auto connection = client.connect(server.listen({"127.0.0.1"}, inbox), replies, 60);
  Team(kSenders, "sender").run([&](size_t sender) {
    for (uint64_t number = sender; number < kSenders * kEach; number += kSenders) {
      const net::Bytes payload = part(number);
      client.send(connection, {.header = net::packed(wire::ReplyT{.number = number}),
                               .payload = {&payload, 1},
                               .loan = loans.lend()});
    }
  });
  std::array<size_t, kSenders> counts{};
  for (size_t i = 0; i < kSenders * kEach; ++i) {
    const net::Letter letter = next_letter(inbox);
    const uint64_t number = net::verified<wire::Reply>(letter.header->span()).number();
    CHECK(number / kSenders == counts[number % kSenders]++);
    REQUIRE(letter.payload->size() == part(number).size());
    CHECK(std::memcmp(letter.payload->data(), part(number).data(), part(number).size()) == 0);
  }
  CHECK(loans.are_back(std::chrono::minutes(1)));
}

TEST_CASE("A list of 8-byte numbers that starts between two of their places is refused") {
  // The number's low half is a length of 1, so the list is still whole when it starts 4 bytes
  // later.
  const std::vector<uint64_t> numbers = {1, 0x1122334455667788};
  const auto check = [&]<class Object>(const Object& object) {
    const net::Bytes good = net::packed(object);
    std::vector<uint32_t> words(good.size() / 4);
    std::memcpy(words.data(), good.data(), good.size());
    const net::Bytes header = std::as_bytes(std::span(words));
    net::verified<typename Object::TableType>(header);

    const auto length = std::ranges::find(words, 0x55667788U) - 3;
    for (auto offset = words.begin(); offset < length; ++offset)
      if (*offset == 4 * static_cast<size_t>(length - offset)) *offset += 4;
    CHECK_THROWS_AS(net::verified<typename Object::TableType>(header), net::BadMessage);
  };
  check(wire::ReplyT{.norms = numbers});

  wire::DoneT done;  // Here the list is in a table, in a list, in a union.
  done.files.push_back(std::make_unique<wire::FileCountT>(wire::FileCountT{.marks = numbers}));
  wire::ControlT control;
  control.body.Set(std::move(done));
  check(control);
}

}  // namespace flotilla::testing
