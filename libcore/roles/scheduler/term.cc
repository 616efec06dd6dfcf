#include "roles/scheduler/term.h"

#include "base/host.h"
#include "checkpoint/published.h"
#include "roles/job/stages.h"
#include "roles/run/saved_state.h"

namespace flotilla::roles {
namespace {

constexpr double kTickSeconds = 0.02;
constexpr double kChoreSeconds = 0.001;

EarlierRun noting_choice(EarlierRun earlier, const Term::Means& means) {
  earlier.journal.choice = means.choice;
  earlier.journal.unchosen_settings = means.unchosen_settings;
  return earlier;
}

}  // namespace

Term::Term(const Means& means, const cluster::Environment& environment)
    : job_(means.job),
      output_(means.output),
      port_(means.port),
      election_(means.election),
      chronicle_(job_, output_, means.monitor),
      files_(output_.paths(), output_.mark(),
             [&port = port_](net::ConnectionId to, cluster::Message reply) {
               port.send(to, std::move(reply));
             }),
      rejects_(output_.paths().rejects(), output_.earlier().goes_on()),
      coordinator_(job_,
                   {{environment.workers, environment.servers},
                    absolute(output_.paths().folder),
                    noting_choice(output_.earlier(), means),
                    !environment.scheduler.is_local_socket(),
                    output_.mark()},
                   *this, monotonic_seconds()) {
  Pulse pulse;
  for (const Path& folder : {output_.paths().folder, output_.paths().checkpoints()})
    checkpoint::remove_unfinished(own_unfinished(folder), pulse);
  if (leads())
    checkpoint::tidy_published(output_.paths().published(),
                               static_cast<size_t>(job_.publish.keep_bases), pulse);
}

// What is listed while it leads cannot be a successor's, however late it is removed.
std::vector<Path> Term::own_unfinished(const Path& folder) const {
  std::vector<Path> saves = checkpoint::list_unfinished(folder);
  if (!leads()) saves.clear();
  return saves;
}

Coordinator* Term::to_the_end(const std::function<bool()>& is_forsaken) {
  for (double ticked_at = 0; !coordinator_.verdict() && leads();) {
    if (coordinator_.measures() != nullptr || !coordinator_.declared().empty())
      return &coordinator_;
    obey_signal();
    if (const double now = monotonic_seconds(); now - ticked_at >= kTickSeconds) {
      ticked_at = now;
      if (is_forsaken()) coordinator_.conclude({wire::Outcome::Failed, "its program has left"});
      coordinator_.tick(now);
      chronicle_.tick([&] { return coordinator_.status(now); }, now);
    } else {
      listen();
    }
  }
  return has_concluded_ ? &coordinator_ : nullptr;
}

// It comes before any letter, since a signal to a whole group reaches the nodes too.
void Term::obey_signal() {
  if (caught_signal() == 0) return;
  const std::string name = signal_name(caught_signal());
  const Verdict stopped{wire::Outcome::Failed, "the job was stopped by " + name, kScheduler};
  if (is_signal_repeated()) coordinator_.conclude(stopped);
  if (std::exchange(is_stopping_, true)) return;
  log::info("{}: saving what has been trained; a second one stops the job at once", name);
  coordinator_.stop(stopped, monotonic_seconds());
}

void Term::listen() {
  port_.poll(
      chore_ ? kChoreSeconds : kTickSeconds,
      [&](net::ConnectionId from, cluster::Message message) {
        obey_signal();
        if (!leads()) return;
        if (wire::FileRequestT* request = message.AsFileRequest())
          return files_.take(from, std::move(*request));
        if (const wire::RejectsT* rejects = message.AsRejects())
          return rejects_.add(rejects->lines);
        coordinator_.receive(from, message, monotonic_seconds());
      },
      [&](net::ConnectionId from, const std::string& why) {
        files_.closed(from);
        if (leads()) coordinator_.closed(from, why, monotonic_seconds());
      });
  if (const auto error = chore_ ? chore_->outcome(job_.cluster.progress_timeout) : std::nullopt)
    end_chore(*error);
}

// After the work it removes the unfinished saves that `folder` has now.
void Term::start_chore(std::string what, const Path& folder, auto work) {
  auto whole = [work = std::move(work), saves = own_unfinished(folder)](Pulse& pulse) {
    work(pulse);
    checkpoint::remove_unfinished(saves, pulse);
  };
  if (leads()) chore_ = std::make_unique<Chore>(std::move(what), std::move(whole));
}

void Term::end_chore(const std::string& error) {
  chore_.reset();
  if (const auto saved = std::exchange(committing_, std::nullopt); saved && error.empty())
    chronicle_.recorder().add_checkpoint(saved->step, saved->bytes);
  coordinator_.chore_done(error, monotonic_seconds());
}

// A verdict that was stored is told in full.
void Term::send(net::ConnectionId to, cluster::Message message) {
  if (has_concluded_ || leads()) port_.send(to, std::move(message));
}

void Term::plot(const std::string& name, uint64_t step, double value) {
  chronicle_.recorder().add_figure(name, step, value);
}

// A finished run keeps its record until another evaluation of it has finished too, or until it
// starts on more epochs.
void Term::store_job(size_t lanes) {
  if (!leads()) return;
  if (const std::optional<Path>& aside = output_.earlier().outgrown) {
    rename_durably(output_.paths().model(), *aside);
    log::info("going on for more epochs; the model so far is now {}", aside->string());
  }
  lanes_ = lanes;
  if (!output_.earlier().was_finished()) output_.store_job(job_, lanes);
}

void Term::store_cast(const Cast& cast) {
  if (!leads() || cast == cast_) return;
  if (!cast.staging.empty() && (!cast_ || cast_->staging != cast.staging)) {
    for (const std::string& line : describe_stages(job_, cast.staging)) note(line);
  }
  cast_ = cast;
  job_info_ = write_job_info(job_, cast);
  // It describes the training, and not a later evaluation.
  if (output_.earlier().trained && std::filesystem::exists(output_.paths().job_info())) return;
  try {
    write_file_atomically(output_.paths().job_info(), job_info_);
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

void Term::store_summary(const Summary& summary) {
  if (!leads()) return;
  const bool replaces = output_.earlier().was_finished();
  has_concluded_ = summary.verdict.has_value();
  if (has_concluded_) forget_journal();
  if (replaces && !(summary.verdict && summary.verdict->finished())) return;
  if (output_.earlier().outgrown && lanes_ == 0) return;
  summary.write(output_.paths().summary());
  if (replaces) output_.store_job(job_, lanes_);
  if (has_concluded_) chronicle_.conclude(coordinator_.status(monotonic_seconds()), summary);
}

void Term::store_journal(const Journal& journal) {
  if (election_ != nullptr) return election_->store_journal(journal.text());
  try {
    write_file_atomically(output_.paths().journal(), journal.text());
  } catch (const Error& error) {
    forget_journal();
    log::warning("{}; if the scheduler is lost now, the job returns to its last checkpoint",
                 error.what());
  }
}

void Term::forget_journal() const {
  std::error_code ignored;
  std::filesystem::remove(output_.paths().journal(), ignored);
}

void Term::commit_model(StagedModel model) {
  using Kind = StagedModel::Kind;
  const OutputPaths paths = output_.paths();
  Path place = model.kind == Kind::kBest ? paths.best_model() : paths.model();
  if (model.kind == Kind::kPass) place = paths.published() / model.edition.pass;
  const bool replaces = model.kind != Kind::kFinal || job_.has_passes();
  const auto bases = static_cast<size_t>(job_.publish.keep_bases);
  start_chore("writing the model", paths.folder,
              [=, model = std::move(model), layout = job_.layout](Pulse& pulse) {
                const Path staging = paths.folder / model.staging;
                const Path whole = replaces ? Path(staging.string() + "-whole") : place;
                model.ledger.write(staging / kLedgerFile);
                checkpoint::commit_model(staging, whole, layout, model.job, model.parts, pulse,
                                         model.edition);
                make_folder(place.parent_path());
                if (replaces)
                  checkpoint::remove_unfinished({checkpoint::replace_folder(whole, place)}, pulse);
                if (model.kind == Kind::kPass)
                  checkpoint::tidy_published(paths.published(), bases, pulse);
              });
}

void Term::copy_model_to_best() {
  start_chore("copying the model", output_.paths().folder, [paths = output_.paths()](Pulse& pulse) {
    const Path copy = paths.folder / checkpoint::unfinished_name(random_hex(8));
    checkpoint::copy_model(paths.model(), copy, pulse);
    checkpoint::remove_unfinished({checkpoint::replace_folder(copy, paths.best_model())}, pulse);
  });
}

void Term::commit_checkpoint(const std::string& staging, checkpoint::Manifest manifest,
                             std::set<std::string> damaged) {
  const Path folder = output_.paths().checkpoints() / staging;
  const checkpoint::Retention keep = job_.retention();
  committing_ = {0, manifest.trained.ledger.step(), manifest.bytes()};
  start_chore("writing a manifest", folder.parent_path(), [=](Pulse& pulse) {
    checkpoint::commit_checkpoint(folder, manifest, keep, damaged, pulse);
  });
}

void Term::export_checkpoint(const std::string& name, const Path& folder) {
  const Path own = output_.paths().checkpoints();
  start_chore("copying a checkpoint", own,
              [=, job = job_](Pulse& pulse) { save_state(own / name, job, folder, pulse); });
}

void Term::import_checkpoint(const Path& folder, const checkpoint::Manifest& manifest,
                             const std::set<std::string>& damaged) {
  const Path own = output_.paths().checkpoints();
  start_chore("copying a checkpoint", own, [=, keep = job_.retention()](Pulse& pulse) {
    const Path staging = own / checkpoint::unfinished_name(random_hex(8));
    stage_state(folder, manifest, staging, pulse);
    checkpoint::commit_checkpoint(staging, manifest, keep, damaged, pulse);
  });
}

checkpoint::Manifest Term::read_exported(const Path& folder) const {
  return read_state(folder, job_);
}

void Term::remove_unfinished() {
  start_chore("removing files", output_.paths().checkpoints(), [](Pulse&) {});
}

}  // namespace flotilla::roles
