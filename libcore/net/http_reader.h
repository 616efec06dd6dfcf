#pragma once

#include "net/sockets.h"

// After the sockets, which include what Asio forgets to.
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "net/tunnel.h"

namespace flotilla::net {

namespace http = boost::beast::http;

struct BodyTooLarge : Error {
  using Error::Error;
};

// Puts requests or responses together from what arrives, through a tunnel if there is one.
template <bool IsRequest>
class HttpReader {
 public:
  HttpReader(Tunnel* tunnel, uint64_t max_body_bytes)
      : tunnel_(tunnel), max_body_bytes_(max_body_bytes) {
    reset();
  }

  // Both throw Refusal or Error. What has arrived must last until the message is found to lack
  // more.
  void take(Tunnel::Bytes arrived) {
    if (tunnel_ == nullptr) return parse(arrived);
    tunnel_->feed(arrived);
    decrypt();
  }
  // Goes on to the next message, with what is left of the last that arrived.
  void next() {
    reset();
    parse({});
    if (tunnel_ != nullptr) decrypt();
  }

  bool has_header() const { return parser_->is_header_done(); }
  // As the header says, or else so far.
  uint64_t body_bytes() const {
    return parser_->content_length().value_or(parser_->get().body().size());
  }
  bool is_done() const { return parser_->is_done(); }
  auto& message() { return parser_->get(); }

 private:
  // An eager parser of Boost 1.74 overlooks the limit.
  void reset() { parser_.emplace().body_limit(max_body_bytes_); }

  void decrypt() {
    std::array<std::byte, 4096> plain{};
    for (size_t count = plain.size(); count == plain.size() && !is_done() && tunnel_->shake();)
      parse(std::span(plain).first(count = tunnel_->read(plain)));
  }

  // The parser limits a header to 8 KiB, but not the lines between chunks.
  void parse(Tunnel::Bytes bytes) {
    constexpr size_t kMostUnparsedBytes = 1 << 17;
    unparsed_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    ErrorCode error;
    while (!error && !unparsed_.empty() && !is_done())
      unparsed_.erase(0, parser_->put(asio::buffer(unparsed_), error));
    if (error == http::error::body_limit)
      throw BodyTooLarge("its body is larger than the limit of {} bytes", max_body_bytes_);
    if (error && (error != http::error::need_more || unparsed_.size() > kMostUnparsedBytes))
      throw Error("it does not speak HTTP: {}", error.message());
  }

  Tunnel* tunnel_;
  uint64_t max_body_bytes_;
  std::optional<http::parser<IsRequest, http::string_body>> parser_;
  std::string unparsed_;
};

}  // namespace flotilla::net
