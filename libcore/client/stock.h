#pragma once

#include "client/client.h"
#include "client/desk.h"

namespace flotilla::client {

// Where a read finds its values, once the call is done.
struct Source {
  Desk::Held call;
  size_t first_id = 0;
};

// What the last prefetch asked for, and no pull has taken yet. Any thread may call it.
class Stock {
 public:
  // The call has the ids of `wants`, in their order.
  void replace(const Desk::Held& call, const std::vector<Want>& wants);
  // Its call is null unless just that was asked for.
  Source take(const Read& read, bool creates);

 private:
  struct Entry {
    Handle parameter;
    size_t ids;
    Source source;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace flotilla::client
