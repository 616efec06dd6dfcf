#include "roles/node/node.h"

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "net/mailbox.h"
#include "roles/node/node_job.h"
#include "roles/node/vitals.h"
#include "roles/node/work_thread.h"

namespace flotilla::roles {
namespace {

constexpr double kNodeTickSeconds = 0.04;  // The scheduler's step is at most this old.
constexpr double kAttemptSeconds = 2;
constexpr double kJoinReminderSeconds = 10;
constexpr double kTidyingSeconds = 10;  // For a GPU to be given back.

// The connection to the scheduler. The work shares it, and may outlast the node.
struct Line {
  explicit Line(const net::Security& security) : network(security) {}

  // The lock keeps newer totals from being overtaken by older ones.
  void send(cluster::Message message, const train::Tally* tally = nullptr) {
    const std::lock_guard lock(mutex);
    const auto totals = [&] { return std::make_unique<wire::ProgressT>(tally->read()); };
    if (wire::BeatT* beat = message.AsBeat()) beat->progress = totals();
    if (wire::DoneT* done = message.AsDone()) done->progress = totals();
    network.send(connection, cluster::encode(std::move(message)));
  }

  net::Mailbox mailbox{cluster::kMaxControlBytes, 0};
  net::Network network;
  std::mutex mutex;
  net::ConnectionId connection = 0;  // Only the main thread changes it, with the mutex held.
};

class Node {
 public:
  Node(wire::Role role, const JobArguments& arguments, const cluster::Environment& environment,
       std::shared_ptr<Guest> guest)
      : guest_(std::move(guest)),
        environment_(environment),
        own_job_(arguments),
        own_output_(arguments.output),
        limits_(own_job_.limits()),
        line_(std::make_shared<Line>(environment.security)),
        vitals_(role, environment, limits_.trust_network),
        join_{.role = role,
              .node_id = environment.node_id,
              .instance = random_hex(8),
              .has_own_loop = guest_ != nullptr} {}

  Verdict run() {
    std::optional<Verdict> verdict;
    try {
      for (std::string loss; !verdict; verdict = supervise(loss)) join(loss);
    } catch (const std::exception& error) {
      verdict = Verdict::of(error);
      line_->send(cluster::message(wire::LeaveT{.reason = verdict->message}));
    }
    if (guest_) guest_->end(*verdict);
    if (assignment_) {
      assignment_->pulse.cancel();
      assignment_->output.cut();
    }
    line_->mailbox.letters().close();
    line_->network.shut_down();
    if (work_) work_->stop(verdict->finished() ? kTidyingSeconds : limits_.beat_interval());
    return *verdict;
  }

 private:
  // In one process the scheduler speaks for all, and answers signals.
  bool speaks() const { return !environment_.scheduler.is_local_socket(); }

  [[noreturn]] static void obey_signal() {
    throw Error("it was stopped by {}", signal_name(caught_signal()));
  }

  // `loss` says why the scheduler was lost, and is empty the first time.
  void join(const std::string& loss) {
    const double patience = !assignment_
                                ? limits_.join_timeout
                                : environment_.return_seconds.value_or(limits_.recovery_timeout);
    if (!loss.empty()) {
      if (patience == 0 || !speaks())
        throw Error("lost the scheduler at {}: {}", address_.text(), loss);
      log::warning("lost the scheduler at {}: {}", address_.text(), loss);
      if (assignment_) assignment_->output.cut();
      line_->network.close(line_->connection);
      is_known_ = has_asked_to_leave_ = false;
      if (work_) work_->go_on_alone();
    }
    // The time runs until the scheduler has answered, and not only accepted the call.
    const double start = calling_since_.value_or(monotonic_seconds());
    calling_since_ = start;
    const std::string where = environment_.describe();
    std::string trouble = loss;
    for (double remind_at = start + (loss.empty() ? 0.25 : kJoinReminderSeconds);;) {
      rest(trouble.empty() ? 0 : std::min(pause_after(monotonic_seconds() - start), patience));
      const double now = monotonic_seconds();
      if (now - start > patience) {
        throw Error("gave up after {} s of waiting for the scheduler {}: {}; start ms-sched{}",
                    patience, where, trouble,
                    assignment_         ? " there, with the same --output"
                    : environment_.etcd ? " with the same MS_ETCD_* variables"
                                        : " there, or correct MS_SCHED_HOST and MS_SCHED_PORT");
      }
      if (now > remind_at && speaks()) {
        log::info("waiting for the scheduler {} ({})", where, trouble);
        remind_at = now + kJoinReminderSeconds;
      }
      trouble = call(std::min(environment_.answer_seconds.value_or(kAttemptSeconds), patience));
      if (trouble.empty()) return;
    }
  }

  double pause_after(double seconds_waited) {
    if (!environment_.retry_seconds)
      return std::clamp(seconds_waited / 10, environment_.etcd ? 0.1 : 0.005, 0.25);
    const auto [least, most] = *environment_.retry_seconds;
    return std::max(
        0.005, least + (most - least) * unit_interval(draw(hash_text(join_.instance), ++pauses_)));
  }

  void rest(double seconds) {
    for (const double until = monotonic_seconds() + seconds;;) {
      if (guest_) guest_->check();
      if (speaks() && caught_signal() != 0) hand_over();
      const double now = monotonic_seconds();
      show_vitals(false, now);
      if (now >= until) return;
      std::this_thread::sleep_for(
          std::chrono::duration<double>(std::min(until - now, kNodeTickSeconds)));
    }
  }

  void show_vitals(bool is_connected, double now) {
    const char* state = !is_connected ? "no scheduler" : join_.was_spare ? "a spare" : "in the job";
    vitals_.tick({assignment_.get(), work_ && work_->has_task(), state, is_connected}, now);
  }

  // Returns what went wrong, if anything did that may pass.
  std::string call(double seconds) {
    net::ConnectionId connection = 0;
    try {
      address_ = environment_.find(seconds);
      connection = line_->network.connect(address_, line_->mailbox, seconds);
    } catch (const InputError& error) {
      if (assignment_)
        return error.what();  // What it holds is worth a wait for the right scheduler.
      throw InputError("cannot join the scheduler {}: {}", environment_.describe(), error.what());
    } catch (const Error& error) {
      return *error.what() != '\0' ? error.what() : "the connection closed";
    }
    const std::string& known_as = environment_.advertise_host;
    const std::string host = known_as.empty() ? line_->network.local_host(connection) : known_as;
    vitals_.describe(join_, host);
    join_.address = speaks() ? host : "localhost";
    const std::lock_guard lock(line_->mutex);
    line_->connection = connection;
    line_->network.send(connection, cluster::encode(cluster::message(join_)));
    return "";
  }

  // Returns the verdict, or else sets `loss`.
  std::optional<Verdict> supervise(std::string& loss) {
    for (double heard_at = monotonic_seconds(), woke_at = heard_at;;) {
      auto letter = line_->mailbox.letters().pop_within(kNodeTickSeconds);
      if (letter && letter->from != line_->connection) continue;
      if (guest_) guest_->check();
      if (speaks() && caught_signal() != 0) hand_over();
      const double now = monotonic_seconds();
      if (letter || now - woke_at > limits_.suspension_limit()) heard_at = now;
      woke_at = now;
      if ((letter && letter->closed) || now - heard_at > limits_.silence_limit()) {
        loss = letter ? letter->closed.value_or("")
                      : fmt::format("it has been silent for {:.1f} s; it is frozen or cut off",
                                    now - heard_at);
        return std::nullopt;
      }
      if (letter) {
        cluster::Message message = cluster::decode(letter->header->span());
        if (const wire::StopT* stop = message.AsStop()) {
          return Verdict{stop->outcome,
                         stop->message.empty() ? "the job is finished" : stop->message};
        }
        if (message.AsRestart() != nullptr) {
          forget_job();
          loss.clear();
          return std::nullopt;
        }
        hear(std::move(message));
      }
      show_vitals(true, now);
      if (auto beat = assignment_ ? vitals_.next_beat(*assignment_, now) : std::nullopt)
        assignment_->tell(cluster::message(std::move(*beat)));
    }
  }

  void forget_job() {
    if (work_) work_->stop(kTidyingSeconds);
    if (assignment_) assignment_->output.cut();
    work_.reset();
    assignment_.reset();
    line_->network.close(line_->connection);
    join_.job_id.clear();
    join_.instance = random_hex(8);
  }

  bool holds_parameters() const {
    return assignment_ && assignment_->formation > 0 && !join_.was_spare &&
           !environment_.is_accelerator &&
           (join_.role == wire::Role::Server || environment_.servers == 0 ||
            assignment_->job.layout.has_any(Home::kWorkers));
  }

  // The scheduler says Stop once others have this node's work. One that is away gets time to
  // return.
  void hand_over() {
    if (!assignment_ || is_signal_repeated() || !(is_known_ || holds_parameters())) obey_signal();
    if (!signalled_at_) {
      signalled_at_ = monotonic_seconds();
      log::info("{}: handing the work over{}; a second one ends this node at once",
                signal_name(caught_signal()), is_known_ ? "" : " once the scheduler is back");
    }
    if (is_known_ && !std::exchange(has_asked_to_leave_, true))
      line_->send(cluster::message(wire::DrainT()));
    if (is_known_ || monotonic_seconds() - *signalled_at_ < limits_.node_timeout) return;
    throw Error("it was stopped by {} while the scheduler was away, and so could save nothing",
                signal_name(caught_signal()));
  }

  void hear(cluster::Message message) {
    if (const wire::WelcomeT* welcome = message.AsWelcome()) {
      calling_since_.reset();
      join_.job_id = welcome->job_id;
      join_.name = welcome->name;
      join_.was_spare = welcome->spare;
      if (speaks()) log::set_name(welcome->name);
      if (!assignment_) agree(*welcome);
      if (assignment_) take_up(*welcome);
      if (guest_) guest_->welcome(*welcome);
      if (speaks()) log::info("joined the scheduler at {}", address_.text());
      if (welcome->spare)
        log::info("the cluster has all the nodes of this role that it needs; waiting as a spare");
    } else if (const wire::EchoT* echo = message.AsEcho()) {
      const bool is_news = std::exchange(waiting_for_, echo->waiting_for) != waiting_for_;
      if (is_news && !waiting_for_.empty() && speaks()) log::info("waiting for {}", waiting_for_);
    } else if (work_) {
      if (message.AsHalt() == nullptr) join_.was_spare = false;
      is_known_ = true;
      work_->take(std::move(message));
    }
  }

  void agree(const wire::WelcomeT& welcome) {
    Job job = own_job_.agree_with(welcome.job, welcome.choice);
    if (!job.strategy.elastic &&
        (welcome.workers != environment_.workers || welcome.servers != environment_.servers)) {
      throw InputError(
          "MS_WORKER_NUM and MS_SERVER_NUM are {} and {} here, but {} and {} on the scheduler; "
          "give every daemon the same",
          environment_.workers, environment_.servers, welcome.workers, welcome.servers);
    }
    environment_.workers = welcome.workers;
    environment_.servers = welcome.servers;
    limits_ = job.cluster;
    const std::string host = line_->network.local_host(line_->connection);
    if (host.empty()) return;  // The scheduler has gone again, and the next one will be asked.
    assignment_ = std::make_shared<Assignment>(std::move(job), welcome.job_id, environment_, host);
    assignment_->guest = guest_;
    assignment_->tell = [line = line_, tally = &assignment_->tally](cluster::Message message) {
      line->send(std::move(message), tally);
    };
  }

  // Each scheduler may have an output folder of its own.
  void take_up(const wire::WelcomeT& welcome) {
    assignment_->output.choose(
        {address_, environment_.security, welcome.output, welcome.output_mark}, own_output_,
        assignment_->job);
    try {
      const OutputRoute::Way output = assignment_->output.way();
      if (speaks() && output.is_direct) log::copy_to(output.log(welcome.name));
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
    if (work_) return work_->announce();
    work_ = std::make_unique<WorkThread>(join_.role, assignment_);
  }

  const std::shared_ptr<Guest> guest_;
  cluster::Environment environment_;
  const NodeJob own_job_;
  const std::string own_output_;
  cluster::ClusterOptions limits_;
  const std::shared_ptr<Line> line_;
  Vitals vitals_;
  wire::JoinT join_;
  net::Address address_;                    // Of the scheduler that was last called.
  std::shared_ptr<Assignment> assignment_;  // Both are null until the scheduler has answered.
  std::unique_ptr<WorkThread> work_;

  std::optional<double> calling_since_;
  bool is_known_ = true;  // False from the loss of the scheduler until it gives a task again.
  std::optional<double> signalled_at_;
  bool has_asked_to_leave_ = false;
  std::string waiting_for_;
  uint64_t pauses_ = 0;
};

}  // namespace

Verdict run_node(wire::Role role, const JobArguments& arguments,
                 const cluster::Environment& environment, const std::shared_ptr<Guest>& guest) {
  return Node(role, arguments, environment, guest).run();
}

}  // namespace flotilla::roles
