#include "roles/scheduler.h"

#include "base/text.h"
#include "roles/candidate.h"
#include "roles/term.h"

namespace flotilla::roles {
namespace {

void print_result(const Summary& summary, const OutputPaths& paths) {
  print(fmt::format("{}output     {}\n", summary.text(), printable(paths.folder.string())));
}

class Scheduler {
 public:
  Scheduler(const JobArguments& arguments, const cluster::Environment& environment)
      : arguments_(arguments),
        environment_(environment),
        audience_{environment.workers + environment.servers} {}

  Verdict run(const std::function<void()>& on_listening) {
    Verdict verdict;
    try {
      job_ = Job::load(arguments_);
      inherit_spelling(*job_, arguments_.output);
      if (!environment_.scheduler.is_local_socket())
        job_->check_cluster(environment_.workers, environment_.servers);
    } catch (const InputError& error) {
      verdict = Verdict::of(error);
      job_.reset();
    }
    try {
      if (!environment_.etcd) {
        const std::string& bound = environment_.bind_host;
        open_port(
            {bound.empty() ? environment_.scheduler.host : bound, environment_.scheduler.port});
        on_listening();
      }
      if (job_) {
        monitor_.emplace(environment_, kScheduler, job_->cluster.trust_network);
        monitor_->beat();
        verdict = environment_.etcd ? take_turns() : lead(nullptr).value_or(Verdict());
      }
    } catch (const std::exception& error) {
      if (job_) verdict = Verdict::of(error);
      if (environment_.etcd) port_.reset();  // The nodes are to wait for a standby.
    }
    verdict.log();
    if (port_) port_->announce(verdict, audience_);
    return {verdict.outcome};
  }

 private:
  void open_port(const net::Address& address) {
    port_.emplace(address, environment_.security.trusting(job_ && job_->cluster.trust_network));
  }

  Verdict take_turns() {
    Candidate& candidate = candidate_.emplace(*job_, arguments_.output, environment_, *monitor_);
    while (true) {
      const cluster::Election::Outcome outcome = candidate.await_lead();
      if (outcome.verdict) return Candidate::parse_verdict(*outcome.verdict);
      log::info("this scheduler leads the job");
      open_port(candidate.own_address());
      candidate.publish(port_->address());
      if (const std::optional<Verdict> verdict = lead(&outcome)) {
        // A job that was finished already says nothing of one that is running.
        if (!is_bystander_) candidate.store_verdict(*verdict);
        return *verdict;
      }
      port_.reset();
      log::warning(
          "its lease in etcd has lapsed, so this scheduler no longer leads; training goes on");
    }
  }

  // Unset if it loses the lead.
  std::optional<Verdict> lead(const cluster::Election::Outcome* elected) {
    if (!paths_) paths_ = OutputPaths::choose(arguments_.output, *job_);
    const OutputFolder output(*paths_, *job_, elected);
    const EarlierRun& earlier = output.earlier();
    if (earlier.finished && earlier.trained) {
      audience_.job_id = earlier.journal.job_id;
      is_bystander_ = elected != nullptr && elected->journal &&
                      !mentions_job(*elected->journal, audience_.job_id);
      print_result(*earlier.trained, *paths_);
      return Verdict{
          .message = fmt::format(
              "the job in {} is finished already; to train it again, choose another --output",
              paths_->folder.string())};
    }
    log::copy_to(paths_->log(kScheduler));
    log::info("writing to {}", paths_->folder.string());
    Term term({*job_, output, *port_, *monitor_, candidate_ ? &candidate_->election() : nullptr},
              environment_);
    const Coordinator* coordinator = term.to_the_end();
    if (coordinator == nullptr) return std::nullopt;
    audience_ = {coordinator->absent(), earlier.journal.job_id};
    log::set_footer("");
    const Summary summary = coordinator->summary();
    Verdict verdict = summary.verdict.value_or(Verdict());
    if (verdict.finished()) print_result(summary, *paths_);
    return verdict;
  }

  const JobArguments& arguments_;
  const cluster::Environment& environment_;
  std::optional<Job> job_;
  std::optional<watch::Monitor> monitor_;
  std::optional<Candidate> candidate_;
  std::optional<Switchboard> port_;
  std::optional<OutputPaths> paths_;
  Audience audience_;
  bool is_bystander_ = false;
};

}  // namespace

Verdict run_scheduler(const JobArguments& arguments, const cluster::Environment& environment,
                      const std::function<void()>& on_listening) {
  return Scheduler(arguments, environment).run(on_listening);
}

}  // namespace flotilla::roles
