#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "base/queue.h"
#include "serve/inference.h"
#include "serve/shelf.h"
#include "watch/metrics_text.h"

namespace flotilla::serve {

// The routes of the protocol, and the threads that score. Each takes all the requests that are
// waiting, up to a batch, and never waits for more. A batch sees one version of the model.
class Service {
 public:
  struct Options {
    std::string name;  // Empty: any.
    size_t threads = 1;
    size_t max_queue = 1;
  };

  Service(const Shelf& shelf, Options options);
  ~Service() { stop(); }

  // It does not wait.
  void handle(net::HttpRequest request, const net::Respond& respond);
  // Answers 503 to those that have waited too long. Its owner calls it often, as every thread that
  // scores may be busy.
  void refuse_overdue();
  // Answers the requests that it has taken. Later ones are refused.
  void stop();
  void add_metrics(watch::MetricsText& metrics) const;

 private:
  struct Order {
    net::HttpRequest request;
    net::Respond respond;
    std::string name;
    std::string version;  // Empty: any.
    double arrived_at = 0;
    Wishes wishes;
    Run scores;
  };

  net::HttpReply describe(const Order& order, const std::string& rest) const;
  void work();
  bool admit(Order& order, RequestReader& reader, Batcher& batcher, std::vector<Order>& batch);
  // Scores and answers those that have been let in.
  void settle(Batcher& batcher, std::vector<Order>& batch);
  void answer(const Order& order, net::HttpReply reply);

  const Shelf& shelf_;
  const Options options_;
  Queue<Order> queue_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<uint64_t> rows_ = 0;
  std::atomic<uint64_t> batches_ = 0;
  mutable std::mutex mutex_;  // Guards the next two.
  std::map<unsigned, uint64_t> answers_{{200, 0}, {400, 0}, {503, 0}};
  double seconds_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace flotilla::serve
