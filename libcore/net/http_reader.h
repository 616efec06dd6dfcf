#pragma once

#include "net/sockets.h"

// After the sockets, which include what Asio forgets to.
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "net/tunnel.h"

namespace flotilla::net {

namespace http = boost::beast::http;

// Puts one request or response together from what arrives, through a tunnel if there is one.
template <bool IsRequest>
class HttpReader {
 public:
  HttpReader(Tunnel* tunnel, uint64_t max_body_bytes) : tunnel_(tunnel) {
    parser_.body_limit(max_body_bytes);
    parser_.eager(true);
  }

  // Throws Refusal or Error.
  void take(Tunnel::Bytes arrived) {
    if (tunnel_ == nullptr) return parse(arrived);
    tunnel_->feed(arrived);
    std::array<std::byte, 4096> plain{};
    for (size_t count = plain.size(); count == plain.size() && !is_done() && tunnel_->shake();)
      parse(std::span(plain).first(count = tunnel_->read(plain)));
  }

  bool is_done() const { return parser_.is_done(); }
  const auto& message() const { return parser_.get(); }

 private:
  // The parser limits a header to 8 KiB.
  void parse(Tunnel::Bytes bytes) {
    unparsed_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    ErrorCode error;
    while (!error && !unparsed_.empty() && !is_done())
      unparsed_.erase(0, parser_.put(asio::buffer(unparsed_), error));
    if (error && error != http::error::need_more)
      throw Error("it does not speak HTTP: {}", error.message());
  }

  Tunnel* tunnel_;
  http::parser<IsRequest, http::string_body> parser_;
  std::string unparsed_;
};

}  // namespace flotilla::net
