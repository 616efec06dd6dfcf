// HTTP/1.1.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "net/address.h"
#include "net/security.h"

namespace flotilla::net {

struct HttpReply {
  unsigned status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  std::string local_host;  // For a caller: its own address on the connection.
  std::string fields;      // Further lines of the header, each with its end.
};

HttpReply json_reply(std::string body);
// {"error": message}
HttpReply error_reply(unsigned status, std::string_view message);

struct HttpRequest {
  // By its name in lower case. Empty if there is none.
  std::string field(const std::string& name) const {
    return fields.contains(name) ? fields.at(name) : "";
  }

  std::string path;
  std::map<std::string, std::string> fields;
  std::string body;
  bool is_post = false;
};

// Any thread may call it, once, while the server lasts.
using Respond = std::function<void(HttpReply)>;

// Answers on a thread of its own. A caller must show a certificate, or else the token's password,
// as a bearer or in basic authentication. With neither set up it needs nothing.
class HttpServer {
 public:
  using Handler = std::function<void(HttpRequest, const Respond&)>;

  // With no `max_body_bytes` it takes one GET or HEAD on each connection. With some it takes POST
  // too, keeps connections open, and writes its errors in JSON.
  HttpServer(const Address& address, const Listening& how, Security security, Handler handler,
             uint64_t max_body_bytes = 0);
  // Answers that are on their way get a second.
  ~HttpServer();

  const Address& address() const;

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

struct HttpCall {
  Address address;
  std::string path;
  std::string json;  // With a body the method is POST.
  std::string password;
  std::shared_ptr<Certificates> certificates;  // Null for plain HTTP.
  bool checks_name = true;                     // Of the server, in its certificate.
  double seconds = 3;
};

// Throws as `Network::connect` does.
HttpReply http_call(const HttpCall& call);

}  // namespace flotilla::net
