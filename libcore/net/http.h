// HTTP/1.1, with one exchange on each connection.
#pragma once

#include <functional>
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
};

// Answers GET and HEAD on a thread of its own. A caller must show a certificate, or else the
// token's password, as a bearer or in basic authentication. With neither set up it needs nothing.
class HttpServer {
 public:
  using Handler = std::function<HttpReply(const std::string& path)>;

  HttpServer(const Address& address, const Listening& how, Security security, Handler handler);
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
