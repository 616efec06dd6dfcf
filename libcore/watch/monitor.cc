#include "watch/monitor.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/resources.h"
#include "base/text.h"
#include "net/certificates.h"
#include "watch/systemd.h"

namespace flotilla::watch {
namespace {

constexpr double kViewSeconds = 0.25;
constexpr double kStaleSeconds = 30;  // Longer than a look-up of a name may take.

}  // namespace

Monitor::Monitor(const cluster::Environment& environment, const char* role, bool trusts_network,
                 const Routes& routes)
    : options_(environment.watching),
      role_(role),
      started_at_(wall_seconds()),
      certificates_{options_.security.certificates,
                    environment.etcd ? environment.etcd->options().certificates : nullptr},
      beat_at_(monotonic_seconds()) {
  std::erase(certificates_, nullptr);
  if (!options_.http_ports) return;
  server_ = std::make_unique<net::HttpServer>(
      net::Address{options_.http_host, options_.http_ports->first},
      net::Listening{options_.http_ports->last, "MS_HTTP_PORT", "MS_HTTP_HOST",
                     routes.handler ? "--trust-network" : net::Listening().trust_setting},
      options_.security.trusting(trusts_network),
      [this, others = routes.handler](net::HttpRequest request, const net::Respond& respond) {
        const bool is_own = !others || request.path == "/healthz" || request.path == "/metrics";
        is_own ? respond(answer(request.path)) : others(std::move(request), respond);
      },
      routes.max_body_bytes);
  log::info("watch this daemon at http{}://{}/", options_.security.certificates ? "s" : "",
            server_->address().text());
}

bool Monitor::beat() {
  const double now = beat_at_ = monotonic_seconds();
  if (!certificates_.empty() && take_hangup()) reload();
  if (options_.notify_socket.empty() && !server_) return false;
  const double interval =
      options_.watchdog_seconds > 0 ? std::min(1.0, options_.watchdog_seconds / 4) : 1;
  if (now - notified_at_ >= interval) {
    notify_systemd(options_.notify_socket,
                   fmt::format("{}STATUS={}{}", notified_at_ == 0 ? "READY=1\n" : "",
                               printable(view_.trouble.empty() ? view_.state : view_.trouble),
                               view_.trouble.empty() ? "\nWATCHDOG=1" : ""));
    notified_at_ = now;
  }
  return now - shown_at_ >= kViewSeconds;
}

void Monitor::show(View view) {
  shown_at_ = monotonic_seconds();
  const std::lock_guard lock(mutex_);
  view_ = std::move(view);
}

void Monitor::reload() const {
  for (const auto& each : certificates_) {
    try {
      each->reload();
      const auto expiry = static_cast<std::time_t>(each->expiry());
      log::info("SIGHUP: loaded the certificates again{}",
                expiry == 0
                    ? ""
                    : fmt::format("; this host's lasts until {:%Y-%m-%d}", fmt::gmtime(expiry)));
    } catch (const Error& error) {
      log::warning("SIGHUP: {}; the earlier certificates stay in use", error.what());
    }
  }
}

net::HttpReply Monitor::answer(const std::string& path) {
  std::unique_lock lock(mutex_);
  View view = view_;
  lock.unlock();
  if (const double silence = monotonic_seconds() - beat_at_; silence > kStaleSeconds)
    view.trouble = "its main thread has stood still for " + duration_text(silence);
  const bool is_healthy = view.trouble.empty();
  if (path == "/healthz")
    return {is_healthy ? 200U : 503U,
            printable(is_healthy ? "ok: " + view.state : view.trouble) + "\n"};
  if (path != "/metrics") {
    const auto page = view.find_page ? view.find_page(path) : std::nullopt;
    if (page) return *page;
    return {path == "/" ? 200U : 404U, fmt::format("This {} ({}) serves /healthz and /metrics.\n",
                                                   role_, printable(view.state))};
  }
  MetricsText metrics;
  metrics.add("flotilla_build_info", "The daemon's release and role.", 1,
              {{"version", FLOTILLA_VERSION}, {"role", role_}});
  metrics.add("flotilla_healthy", "Whether /healthz says so.", is_healthy);
  metrics.add("process_cpu_seconds_total", "Processor time used.", cpu_seconds());
  metrics.add("process_resident_memory_bytes", "Memory in use.", resident_bytes());
  metrics.add("process_start_time_seconds", "When it started, in Unix time.", started_at_);
  if (const auto& own = options_.security.certificates) {
    metrics.add("flotilla_certificate_expiry_timestamp_seconds",
                "When its certificate ends, in Unix time.", own->expiry());
  }
  if (view.add_metrics) view.add_metrics(metrics);
  return {200, metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace flotilla::watch
