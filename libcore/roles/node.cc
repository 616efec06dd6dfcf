#include "roles/node.h"

#include <unistd.h>

#include <future>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/peer.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/node_job.h"
#include "roles/work.h"

namespace flotilla::roles {
namespace {

constexpr double kNodeTickSeconds = 0.04;  // The scheduler's step is at most this old.
constexpr double kAttemptSeconds = 2;
constexpr double kJoinReminderSeconds = 10;
constexpr double kTidyingSeconds = 10;  // For a GPU to be given back.

// The work's thread shares it, and so keeps it alive if that thread has to be left behind.
class Node : public std::enable_shared_from_this<Node> {
 public:
  Node(wire::Role role, const JobArguments& arguments, const cluster::Environment& environment)
      : role_(role),
        environment_(environment),
        own_job_(arguments),
        own_output_(arguments.output),
        limits_(own_job_.limits()),
        network_(environment.token) {}

  Verdict run() {
    Verdict verdict;
    try {
      join();
      verdict = supervise();
    } catch (const std::exception& error) {
      verdict = Verdict::of(error);
      send(wire::LeaveT{.reason = verdict.message, .culprit = lost_scheduler_ ? kScheduler : ""});
    }
    if (assignment_) assignment_->pulse.cancel();
    tasks_.close();
    mailbox_.letters().close();
    network_.shut_down();
    if (thread_.joinable()) {
      const auto patience = std::chrono::duration<double>(
          verdict.finished() ? kTidyingSeconds : limits_.beat_interval());
      const bool ended = ended_.get_future().wait_for(patience) == std::future_status::ready;
      ended ? thread_.join() : thread_.detach();
    }
    return verdict;
  }

 private:
  // In one process the scheduler speaks for all.
  bool speaks() const { return !environment_.scheduler.is_local_socket(); }

  template <class Body>
  void send(Body body) {
    network_.send(connection_, cluster::encode(cluster::message(std::move(body))));
  }

  // The lock keeps newer totals from being overtaken by older ones.
  template <class Body>
  void send_with_progress(Body body) {
    const std::lock_guard lock(sending_);
    body.progress = std::make_unique<wire::ProgressT>(assignment_->tally.read());
    send(std::move(body));
  }

  static void check_signal() {
    if (caught_signal() != 0) throw Error("it was stopped by {}", signal_name(caught_signal()));
  }

  void join() {
    const std::string where = environment_.scheduler.text();
    const double start = monotonic_seconds();
    for (double remind_at = start + 0.25; connection_ == 0;) {
      check_signal();
      try {
        connection_ = network_.connect(environment_.scheduler, mailbox_,
                                       std::min(kAttemptSeconds, limits_.join_timeout));
      } catch (const InputError& error) {
        throw InputError("cannot join the scheduler at {}: {}", where, error.what());
      } catch (const Error& error) {
        const double now = monotonic_seconds();
        if (now - start > limits_.join_timeout) {
          throw Error(
              "gave up after {} s of waiting for the scheduler at {}: {}; start ms-sched "
              "there, or correct MS_SCHED_HOST and MS_SCHED_PORT",
              limits_.join_timeout, where, error.what());
        }
        if (now > remind_at && speaks()) {
          log::info("waiting for the scheduler at {} ({})", where, error.what());
          remind_at = now + kJoinReminderSeconds;
        }
        const double pause = std::clamp((now - start) / 10, 0.005, 0.25);
        std::this_thread::sleep_for(std::chrono::duration<double>(pause));
      }
    }
    send(wire::JoinT{.role = role_,
                     .node_id = environment_.node_id,
                     .host = host_name(),
                     .pid = static_cast<uint32_t>(::getpid()),
                     .cores = usable_cores()});
  }

  Verdict supervise() {
    for (double heard_at = monotonic_seconds(), woke_at = heard_at;;) {
      const auto letter = mailbox_.letters().pop_within(kNodeTickSeconds);
      check_signal();
      const double now = monotonic_seconds();
      if (letter || now - woke_at > limits_.suspension_limit()) heard_at = now;
      woke_at = now;
      if (letter && letter->closed) lose_scheduler(*letter->closed);
      if (now - heard_at > limits_.silence_limit()) {
        lose_scheduler(fmt::format("it has been silent for {:.1f} s; it is frozen or cut off",
                                   now - heard_at));
      }
      if (letter) {
        cluster::Message message = cluster::decode(letter->header->span());
        if (const wire::StopT* stop = message.AsStop()) {
          return {stop->outcome, stop->message.empty() ? "the job is finished" : stop->message};
        }
        hear(std::move(message));
      }
      if (assignment_) beat(now);
    }
  }

  [[noreturn]] void lose_scheduler(const std::string& reason) {
    lost_scheduler_ = true;
    throw Error("lost the scheduler at {}: {}", environment_.scheduler.text(), reason);
  }

  void hear(cluster::Message message) {
    if (const wire::WelcomeT* welcome = message.AsWelcome()) {
      if (!assignment_) agree(*welcome);
      if (welcome->spare) {
        log::info("the cluster has all the nodes of this role that it needs; waiting as a spare");
      } else if (!thread_.joinable()) {
        start_work();
      }
    } else if (const wire::EchoT* echo = message.AsEcho()) {
      const bool is_news = std::exchange(waiting_for_, echo->waiting_for) != waiting_for_;
      if (is_news && !waiting_for_.empty() && speaks()) log::info("waiting for {}", waiting_for_);
    } else if (thread_.joinable()) {
      tasks_.push(std::move(message));
    }
  }

  void agree(const wire::WelcomeT& welcome) {
    if (welcome.workers != environment_.workers || welcome.servers != environment_.servers) {
      throw InputError(
          "MS_WORKER_NUM and MS_SERVER_NUM are {} and {} here, but {} and {} on the scheduler; "
          "give "
          "every daemon the same",
          environment_.workers, environment_.servers, welcome.workers, welcome.servers);
    }
    Job job = own_job_.agree_with(welcome.job);
    limits_ = job.cluster;
    OutputPaths output{welcome.output};
    if (!output.is_held_by(welcome.job_id) && !own_output_.empty()) {
      output = OutputPaths::choose(own_output_, job);
    }
    assignment_ = std::make_unique<Assignment>(
        std::move(job), welcome.job_id, environment_, network_.local_host(connection_), output,
        [this](const std::exception& error) { fail(error); });
    if (!speaks()) return;
    log::set_name(welcome.name);
    try {
      if (output.is_held_by(welcome.job_id)) log::copy_to(output.log(welcome.name));
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
    log::info("joined the scheduler at {}", environment_.scheduler.text());
  }

  // Quickly while training advances, so that the scheduler's figures are fresh.
  void beat(double now) {
    const uint64_t batches = assignment_->tally.read().batches;
    if (now - beat_at_ <
        (batches == beat_batches_ ? limits_.beat_interval() : kNodeTickSeconds / 2))
      return;
    beat_at_ = now;
    beat_batches_ = batches;
    wire::BeatT beat;
    beat.pulse = assignment_->pulse.beats();
    beat.busy = assignment_->pulse.busy;
    beat.waiting_for = Pulse::kSomePeer;
    assignment_->pulse.waiting_for.compare_exchange_strong(beat.waiting_for, Pulse::kNobody);
    send_with_progress(std::move(beat));
  }

  void start_work() {
    thread_ = std::thread([self = shared_from_this()] {
      self->work();
      self->ended_.set_value();
    });
  }

  void fail(const std::exception& error) {
    const Verdict verdict = Verdict::of(error);
    const auto* lost = dynamic_cast<const cluster::PeerLost*>(&error);
    send(wire::FailureT{.outcome = verdict.outcome,
                        .message = verdict.message,
                        .culprit = lost != nullptr ? lost->name : ""});
  }

  // After a failure the work keeps its connections until the verdict comes. Its peers would
  // otherwise report the loss of this node, and hide the cause.
  void work() {
    name_thread("work");
    std::unique_ptr<Work> work;
    try {
      work = (role_ == wire::Role::Worker ? make_worker_work : make_server_work)(*assignment_);
      wire::ReadyT ready = work->prepare();
      ready.threads = static_cast<uint32_t>(assignment_->job.trainer.thread_num.value_or(0));
      send(std::move(ready));
      while (true) {
        const auto task = work->serve() ? tasks_.pop_within(0) : tasks_.pop();
        assignment_->pulse.check();
        if (task) send_with_progress(work->perform(*task));
      }
    } catch (const std::exception& error) {
      fail(error);
    }
    while (tasks_.pop()) {
    }
  }

  const wire::Role role_;
  const cluster::Environment environment_;
  const NodeJob own_job_;
  const std::string own_output_;
  cluster::ClusterOptions limits_;
  net::Mailbox mailbox_{cluster::kMaxControlBytes, 0};
  net::Network network_;
  net::ConnectionId connection_ = 0;
  std::mutex sending_;

  std::unique_ptr<Assignment> assignment_;  // Null until the scheduler has answered.
  Queue<cluster::Message> tasks_{16};
  std::thread thread_;
  std::promise<void> ended_;

  bool lost_scheduler_ = false;
  std::string waiting_for_;
  double beat_at_ = 0;
  uint64_t beat_batches_ = 0;
};

}  // namespace

Verdict run_node(wire::Role role, const JobArguments& arguments,
                 const cluster::Environment& environment) {
  return std::make_shared<Node>(role, arguments, environment)->run();
}

}  // namespace flotilla::roles
