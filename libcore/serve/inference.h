// The messages of the Open Inference Protocol over HTTP, with its extension for binary tensors.
#pragma once

#include <memory>

#include "net/http.h"
#include "serve/batcher.h"

namespace flotilla::serve {

// What a request asks of its reply.
struct Wishes {
  std::optional<std::string> id;  // As JSON.
  bool is_binary = false;
};

// Each thread needs its own.
class RequestReader {
 public:
  RequestReader();
  ~RequestReader();

  // The columns refer to the request, and last until the next call. Throws InputError.
  std::span<const Column> read(net::HttpRequest& request, const Batcher& batcher, Wishes& wishes);

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

net::HttpReply scores_reply(const std::string& name, const Batcher& batcher, const Wishes& wishes,
                            std::span<const float> scores);
// All but the name, which starts it.
std::string describe_model(const Batcher& batcher);
net::HttpReply model_reply(const std::string& name, const std::string& description);
net::HttpReply server_reply();

}  // namespace flotilla::serve
