#include "roles/scheduler/switchboard.h"

#include "base/host.h"
#include "base/log.h"

namespace flotilla::roles {

Switchboard::Switchboard(const net::Address& address, net::Security security)
    : network_(std::move(security)), address_(network_.listen(address, mailbox_)) {
  if (!address_.is_local_socket()) log::info("listening on {}", address_.text());
}

Switchboard::~Switchboard() {
  mailbox_.letters().close();
  network_.shut_down();
}

void Switchboard::announce(const Verdict& verdict, Audience audience) {
  constexpr double kLingerSeconds = 3;
  constexpr double kPollSeconds = 0.02;
  size_t& absent = audience.absent;
  const double deadline = monotonic_seconds() + kLingerSeconds;
  const auto answer = [&](net::ConnectionId from, const cluster::Message& message) {
    if (const wire::JoinT* join = message.AsJoin()) {
      if (!join->job_id.empty() && join->job_id != audience.job_id) return;
      send(from, cluster::message(verdict.stop()));
      --absent;
    } else if (message.AsStatusRequest() != nullptr) {
      wire::StatusT status;
      status.state = verdict.finished() ? "finished" : "failed";
      send(from, cluster::message(std::move(status)));
    }
  };
  while (absent > 0 && monotonic_seconds() < deadline && caught_signal() == 0) {
    poll(kPollSeconds, answer, [](net::ConnectionId, const std::string&) {});
  }
}

}  // namespace flotilla::roles
