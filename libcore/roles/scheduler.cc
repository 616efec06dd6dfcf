#include "roles/scheduler.h"

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/chore.h"
#include "roles/coordinator.h"

namespace flotilla::roles {
namespace {

constexpr double kTickSeconds = 0.02;
constexpr double kChoreSeconds = 0.001;
constexpr double kBarSeconds = 0.1;
constexpr double kLineSeconds = 5;
// How long nodes that have yet to join get to hear the verdict.
constexpr double kLingerSeconds = 3;

// Who has yet to hear the verdict.
struct Audience {
  size_t absent = 0;
  std::string job_id;
};

// The scheduler's port.
class Switchboard {
 public:
  Switchboard(const cluster::Environment& environment, bool trusted)
      : network_(environment.token, trusted) {
    net::Address address = environment.scheduler;
    if (!environment.bind_host.empty()) address.host = environment.bind_host;
    address = network_.listen(address, mailbox_);
    if (!address.is_local_socket()) log::info("listening on {}", address.text());
  }
  ~Switchboard() {
    mailbox_.letters().close();
    network_.shut_down();
  }

  void send(net::ConnectionId to, cluster::Message message) {
    network_.send(to, cluster::encode(std::move(message)));
  }
  void close(net::ConnectionId connection) { network_.close(connection); }

  // Waits a moment for one message or closed connection. Junk closes its connection.
  template <class OnMessage, class OnClosed>
  void poll(double seconds, const OnMessage& on_message, const OnClosed& on_closed) {
    const auto letter = mailbox_.letters().pop_within(seconds);
    if (!letter) return;
    if (letter->closed) return on_closed(letter->from, *letter->closed);
    try {
      on_message(letter->from, cluster::decode(letter->header->span()));
    } catch (const net::BadMessage& error) {
      close(letter->from);
      on_closed(letter->from, error.what());
    }
  }

  // Tells the verdict to nodes that come late, so that they do not wait out their time. The nodes
  // of a job that this scheduler never took back go on waiting for one that does.
  void announce(const Verdict& verdict, Audience audience) {
    size_t& absent = audience.absent;
    const double deadline = monotonic_seconds() + kLingerSeconds;
    const auto answer = [&](net::ConnectionId from, const cluster::Message& message) {
      if (const wire::JoinT* join = message.AsJoin()) {
        if (!join->job_id.empty() && join->job_id != audience.job_id && !verdict.finished()) return;
        send(from, cluster::message(verdict.stop()));
        --absent;
      } else if (message.AsStatusRequest() != nullptr) {
        wire::StatusT status;
        status.state = verdict.finished() ? "finished" : "failed";
        send(from, cluster::message(std::move(status)));
      }
    };
    while (absent > 0 && monotonic_seconds() < deadline && caught_signal() == 0) {
      poll(kTickSeconds, answer, [](net::ConnectionId, const std::string&) {});
    }
  }

 private:
  net::Mailbox mailbox_{cluster::kMaxControlBytes, 0};
  net::Network network_;
};

class Run final : Effects {
 public:
  Run(const Job& job, const OutputFolder& output, Coordinator::Options options, Switchboard& port)
      : job_(job),
        output_(output),
        port_(port),
        coordinator_(job, std::move(options), *this, monotonic_seconds()) {}
  ~Run() override { log::set_footer(""); }

  const Coordinator& to_the_end() {
    for (double ticked_at = 0; !coordinator_.verdict();) {
      obey_signal();
      if (const double now = monotonic_seconds(); now - ticked_at >= kTickSeconds) {
        ticked_at = now;
        coordinator_.tick(now);
        show_progress(now);
      } else {
        listen();
      }
    }
    return coordinator_;
  }

 private:
  // It comes before any letter, since a signal to a whole group reaches the nodes too.
  void obey_signal() {
    if (caught_signal() == 0) return;
    const std::string name = signal_name(caught_signal());
    const Verdict stopped{wire::Outcome::Failed, "the job was stopped by " + name, kScheduler};
    if (is_signal_repeated()) coordinator_.conclude(stopped);
    if (std::exchange(is_stopping_, true)) return;
    log::info("{}: saving what has been trained; a second one stops the job at once", name);
    coordinator_.stop(stopped, monotonic_seconds());
  }

  void listen() {
    port_.poll(
        chore_ ? kChoreSeconds : kTickSeconds,
        [&](net::ConnectionId from, const cluster::Message& message) {
          obey_signal();
          coordinator_.receive(from, message, monotonic_seconds());
        },
        [&](net::ConnectionId from, const std::string& why) {
          coordinator_.closed(from, why, monotonic_seconds());
        });
    if (const auto error = chore_ ? chore_->outcome(job_.cluster.progress_timeout) : std::nullopt) {
      chore_.reset();
      coordinator_.chore_done(*error, monotonic_seconds());
    }
  }

  void show_progress(double now) {
    if (now - shown_at_ < kBarSeconds) return;
    shown_at_ = now;
    const wire::StatusT status = coordinator_.status(now);
    const bool trains = status.state == "training";
    const size_t width = log::terminal_width();
    if (width > 0) log::set_footer(trains ? progress_bar(status, width) : "");
    if (!trains || width > 0) {
      logged_at_ = now;
    } else if (now - logged_at_ >= kLineSeconds) {
      logged_at_ = now;
      log::info("{}", progress_line(status));
    }
  }

  void send(net::ConnectionId to, cluster::Message message) override {
    port_.send(to, std::move(message));
  }
  void close(net::ConnectionId connection) override { port_.close(connection); }
  void note(const std::string& line) override { log::info("{}", line); }
  void warn(const std::string& line) override { log::warning("{}", line); }

  // A finished run keeps its record until another evaluation of it has finished too, or until it
  // starts on more epochs.
  void store_job(size_t lanes) override {
    if (const std::optional<Path>& aside = output_.earlier().outgrown) {
      rename_durably(output_.paths().model(), *aside);
      log::info("going on for more epochs; the model so far is now {}", aside->string());
    }
    lanes_ = lanes;
    if (!output_.earlier().was_finished()) output_.store_job(job_, lanes);
  }
  void store_summary(const Summary& summary) override {
    const bool replaces = output_.earlier().was_finished();
    if (summary.verdict) forget_journal();
    if (replaces && !(summary.verdict && summary.verdict->finished())) return;
    if (output_.earlier().outgrown && lanes_ == 0) return;
    summary.write(output_.paths().summary());
    if (replaces) output_.store_job(job_, lanes_);
  }
  void store_journal(const Journal& journal) override {
    try {
      journal.write(output_.paths().journal());
    } catch (const Error& error) {
      forget_journal();
      log::warning("{}; if the scheduler is lost now, the job returns to its last checkpoint",
                   error.what());
    }
  }
  void forget_journal() const {
    std::error_code ignored;
    std::filesystem::remove(output_.paths().journal(), ignored);
  }

  void commit_model(const std::string& staging, std::vector<checkpoint::Part> parts,
                    checkpoint::StoredLedger ledger) override {
    chore_ = std::make_unique<Chore>(
        "writing the model", [=, job = job_, paths = output_.paths()](Pulse& pulse) {
          ledger.write(paths.folder / staging / kLedgerFile);
          checkpoint::commit_model(paths.folder / staging, paths.model(), job.layout,
                                   job.scoring_yaml(), parts, pulse);
          checkpoint::remove_unfinished(paths.folder, pulse);
        });
  }
  void commit_checkpoint(const std::string& staging, checkpoint::Manifest manifest,
                         std::set<std::string> damaged) override {
    const Path folder = output_.paths().checkpoints() / staging;
    const auto keep = static_cast<size_t>(job_.checkpoint.keep_last);
    chore_ = std::make_unique<Chore>("writing a manifest", [=](Pulse& pulse) {
      checkpoint::commit_checkpoint(folder, manifest, keep, damaged, pulse);
    });
  }
  void remove_unfinished() override {
    chore_ = std::make_unique<Chore>("removing files",
                                     [folder = output_.paths().checkpoints()](Pulse& pulse) {
                                       checkpoint::remove_unfinished(folder, pulse);
                                     });
  }

  const Job& job_;
  const OutputFolder& output_;
  Switchboard& port_;
  Coordinator coordinator_;
  std::unique_ptr<Chore> chore_;
  bool is_stopping_ = false;
  size_t lanes_ = 0;
  double shown_at_ = 0;
  double logged_at_ = 0;
};

void print_result(const Summary& summary, const OutputPaths& paths) {
  print(fmt::format("{}output     {}\n", summary.text(), printable(paths.folder.string())));
}

Verdict run_job(const Job& job, const std::string& output_pattern,
                const cluster::Environment& environment, Switchboard& port, Audience& audience) {
  const OutputFolder output(OutputPaths::choose(output_pattern, job), job);
  const OutputPaths& paths = output.paths();
  const EarlierRun& earlier = output.earlier();
  if (earlier.finished && earlier.trained) {
    print_result(*earlier.trained, paths);
    return {.message = fmt::format("the job in {} is finished already; to train it again, choose "
                                   "another --output",
                                   paths.folder.string())};
  }
  log::copy_to(paths.log(kScheduler));
  log::info("writing to {}", paths.folder.string());
  Run run(job, output,
          {{environment.workers, environment.servers},
           absolute(paths.folder),
           earlier,
           !environment.scheduler.is_local_socket()},
          port);
  const Coordinator& coordinator = run.to_the_end();
  audience = {coordinator.absent(), earlier.journal.job_id};
  log::set_footer("");
  const Summary summary = coordinator.summary();
  Verdict verdict = summary.verdict.value_or(Verdict());
  if (verdict.finished()) print_result(summary, paths);
  return verdict;
}

}  // namespace

Verdict run_scheduler(const JobArguments& arguments, const cluster::Environment& environment,
                      const std::function<void()>& on_listening) {
  std::optional<Job> job;
  std::optional<Switchboard> port;
  Audience audience{environment.workers + environment.servers};
  Verdict verdict;
  try {
    job = Job::load(arguments);
    if (!environment.scheduler.is_local_socket())
      job->check_cluster(environment.workers, environment.servers);
  } catch (const InputError& error) {
    verdict = Verdict::of(error);
    job.reset();
  }
  try {
    port.emplace(environment, job && job->cluster.trust_network);
    on_listening();
    if (job) verdict = run_job(*job, arguments.output, environment, *port, audience);
  } catch (const std::exception& error) {
    if (job) verdict = Verdict::of(error);
  }
  verdict.log();
  if (port) port->announce(verdict, audience);
  return {verdict.outcome};
}

}  // namespace flotilla::roles
