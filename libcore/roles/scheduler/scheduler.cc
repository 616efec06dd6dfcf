#include "roles/scheduler/scheduler.h"

#include "base/text.h"
#include "config/yaml.h"
#include "roles/job/choice.h"
#include "roles/scheduler/candidate.h"
#include "roles/scheduler/term.h"

namespace flotilla::roles {
namespace {

class Scheduler {
 public:
  Scheduler(const JobArguments& arguments, const cluster::Environment& environment,
            const Company& company)
      : arguments_(arguments),
        company_(company),
        environment_(environment),
        audience_{environment.workers + environment.servers} {}

  Verdict run() {
    Verdict verdict;
    try {
      source_ = Job::load_source(arguments_);
      job_.emplace(source_);
      inherit_spelling(*job_, arguments_.output);
      if (!environment_.scheduler.is_local_socket()) {
        job_->check_cluster(environment_.workers, environment_.servers);
      } else if (job_->trainer.own_loop && !company_.is_program) {
        throw InputError("trainer.own_loop: this job is for a program of your own; run that");
      }
    } catch (const InputError& error) {
      verdict = Verdict::of(error);
      job_.reset();
    }
    try {
      if (!environment_.etcd) {
        const std::string& bound = environment_.bind_host;
        open_port(
            {bound.empty() ? environment_.scheduler.host : bound, environment_.scheduler.port});
        company_.start();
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
  void print_result(const Summary& summary) const {
    if (company_.is_program) return;
    print(fmt::format("{}output     {}\n", summary.text(), printable(paths_->folder.string())));
  }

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
    while (true) {
      if (job_->is_open()) take_up_choice(elected);
      const bool was_open = job_->is_open();
      std::optional<Verdict> verdict = serve_term(elected);
      if (verdict || !was_open || choice_.empty()) return verdict;
    }
  }

  // A run that has something to go on from keeps its choice.
  void take_up_choice(const cluster::Election::Outcome* elected) {
    namespace fs = std::filesystem;
    unchosen_settings_ = settings_hash(*job_);
    if (choice_.empty() && elected != nullptr && elected->journal &&
        elected->journal->find(unchosen_settings_) != std::string::npos) {
      choice_ = Journal::parse(*elected->journal, "the journal in etcd").choice;
      make_folder(paths_->folder);
      if (!choice_.empty()) write_file_atomically(paths_->choice(*job_), choice_);
    }
    const bool goes_on = fs::exists(paths_->model()) || fs::exists(paths_->journal()) ||
                         !checkpoint::list_checkpoints(paths_->checkpoints()).empty();
    if (choice_.empty() && goes_on && fs::exists(paths_->choice(*job_))) {
      choice_ = read_file(paths_->choice(*job_), config::kMaxFileBytes);
      log::info("keeping the {} in {}", job_->trainer.own_loop ? "declarations" : "strategy",
                paths_->choice(*job_).string());
    }
    if (choice_.empty()) return;
    try {
      Job chosen(with_choice(source_, config::parse_yaml(choice_, paths_->choice(*job_))));
      chosen.data.verbatim = job_->data.verbatim;
      if (!environment_.scheduler.is_local_socket())
        chosen.check_cluster(environment_.workers, environment_.servers);
      *job_ = std::move(chosen);
    } catch (const InputError& error) {
      if (job_->trainer.own_loop) throw;
      throw InputError("{}; or remove {}, so that strategy.auto chooses again", error.what(),
                       paths_->choice(*job_).string());
    }
  }

  void choose(Coordinator& coordinator) try {
    const Measures* measures = coordinator.measures();
    const Choice choice =
        measures != nullptr ? choose_strategy(source_, *measures) : Choice{coordinator.declared()};
    for (const std::string& line : choice.reasons) log::info("auto: {}", line);
    write_file_atomically(paths_->choice(*job_), choice.text);
    if (measures != nullptr)
      log::info("auto: the choice is stored in {}", paths_->choice(*job_).string());
    choice_ = choice.text;
    coordinator.restart_nodes();
  } catch (const Error& error) {
    coordinator.conclude(Verdict::of(error, kScheduler));
  }

  // Unset too if it ends with the settling of an open job.
  std::optional<Verdict> serve_term(const cluster::Election::Outcome* elected) {
    const OutputFolder output(*paths_, *job_, elected);
    const EarlierRun& earlier = output.earlier();
    if (earlier.finished && earlier.trained) {
      audience_.job_id = earlier.journal.job_id;
      is_bystander_ = elected != nullptr && elected->journal &&
                      !mentions_job(*elected->journal, audience_.job_id);
      print_result(*earlier.trained);
      return Verdict{
          .message = fmt::format(
              "the job in {} is finished already; to train it again, choose another --output",
              paths_->folder.string())};
    }
    log::copy_to(paths_->log(kScheduler));
    if (!std::exchange(has_named_output_, true))
      log::info("writing to {}", paths_->folder.string());
    if (job_->is_open()) std::filesystem::remove(paths_->choice(*job_));
    Term term({*job_, output, *port_, *monitor_, candidate_ ? &candidate_->election() : nullptr,
               choice_, unchosen_settings_},
              environment_);
    Coordinator* coordinator = term.to_the_end(company_.has_left);
    if (coordinator != nullptr && !coordinator->verdict()) choose(*coordinator);
    if (coordinator == nullptr || !coordinator->verdict()) return std::nullopt;
    audience_ = {coordinator->absent(), earlier.journal.job_id};
    log::set_footer("");
    const Summary summary = coordinator->summary();
    Verdict verdict = summary.verdict.value_or(Verdict());
    if (company_.is_program) audience_.absent = 0;
    if (verdict.finished()) print_result(summary);
    return verdict;
  }

  const JobArguments& arguments_;
  const Company& company_;
  const cluster::Environment& environment_;
  config::Value source_;
  std::optional<Job> job_;
  std::string choice_;
  std::string unchosen_settings_;
  std::optional<watch::Monitor> monitor_;
  std::optional<Candidate> candidate_;
  std::optional<Switchboard> port_;
  std::optional<OutputPaths> paths_;
  Audience audience_;
  bool is_bystander_ = false;
  bool has_named_output_ = false;
};

}  // namespace

Verdict run_scheduler(const JobArguments& arguments, const cluster::Environment& environment,
                      const Company& company) {
  return Scheduler(arguments, environment, company).run();
}

}  // namespace flotilla::roles
