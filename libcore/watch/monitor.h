#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "cluster/environment.h"
#include "net/http.h"
#include "watch/metrics_text.h"

namespace flotilla::watch {

// What a daemon shows of itself at one moment. Another thread calls the functions, so they must own
// what they use.
struct View {
  std::string state;
  std::string trouble;  // Why it is not healthy. Empty if it is.
  std::function<void(MetricsText&)> add_metrics;
  std::function<std::optional<net::HttpReply>(const std::string& path)> find_page;
};

// A daemon's face to its supervisors: the HTTP port, systemd's socket, and SIGHUP.
class Monitor {
 public:
  // A server's own requests, which are all but those for /healthz and /metrics.
  struct Routes {
    uint64_t max_body_bytes;
    net::HttpServer::Handler handler;
  };

  Monitor(const cluster::Environment& environment, const char* role, bool trusts_network,
          const Routes& routes = {});

  // The main loop calls it on every turn, which is what shows that the daemon is alive. True if it
  // is time for a new view.
  bool beat();
  void show(View view);
  // Null unless the port is open.
  const net::Address* http_address() const { return server_ ? &server_->address() : nullptr; }

 private:
  void reload() const;
  net::HttpReply answer(const std::string& path);

  const cluster::Watching options_;
  const char* const role_;
  const double started_at_;
  std::vector<std::shared_ptr<net::Certificates>> certificates_;
  double shown_at_ = 0;
  double notified_at_ = 0;
  std::atomic<double> beat_at_;
  std::mutex mutex_;
  View view_{"starting"};
  std::unique_ptr<net::HttpServer> server_;  // Last, so that it ends first.
};

}  // namespace flotilla::watch
