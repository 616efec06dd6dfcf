#include "roles/scheduler/chronicle.h"

#include "base/text.h"
#include "roles/run/progress.h"
#include "watch/report.h"

namespace flotilla::roles {
namespace {

constexpr double kBarSeconds = 0.1;
constexpr double kLineSeconds = 5;

constexpr size_t kMostNamed = 12;

watch::History first_history(const Job& job, const OutputFolder& output) {
  const config::Value written = job.write();
  watch::History history{.output = absolute(output.paths().folder),
                         .checkpoint_interval = job.checkpoint.every_seconds};
  const auto add = [&](const char* name, const std::string& text) {
    if (!text.empty()) history.facts.emplace_back(name, printable(text));
  };
  add("Model", job.model.layers.is_null() ? written["model"]["preset"].text : "its own layers");
  add("Strategy", fmt::format("{}, {}", written["strategy"]["mode"].text,
                              job.strategy.sync ? "synchronous" : "asynchronous"));
  add("Data", join_some(job.data.train, kMostNamed));
  std::vector<std::string> labels(job.data.tasks.size());
  std::ranges::transform(job.graph->signature().heads, labels.begin(), &graph::Head::name);
  add("Label", join_some(labels, kMostNamed));
  add("Dense", join_some(job.data.dense, kMostNamed));
  add("Sparse", join_some(job.data.sparse, kMostNamed));
  for (const checkpoint::Manifest& each : output.earlier().checkpoints)
    history.checkpoints.push_back({0, each.trained.ledger.step(), each.bytes()});
  return history;
}

}  // namespace

Chronicle::Chronicle(const Job& job, const OutputFolder& output, watch::Monitor& monitor)
    : paths_(output.paths()),
      monitor_(monitor),
      recorder_(paths_.events(), first_history(job, output)) {}

void Chronicle::say(log::Level level, const std::string& line) {
  log::write(level, line);
  recorder_.add_line(level, line);
}

void Chronicle::tick(const std::function<wire::StatusT()>& status, double now) {
  const bool wants_view = monitor_.beat();
  if (now - shown_at_ < kBarSeconds) return;
  shown_at_ = now;
  wire::StatusT current = status();
  recorder_.observe(current);
  show_progress(current, now);
  if (wants_view) monitor_.show(watch::job_view(std::move(current), recorder_.history()));
}

void Chronicle::show_progress(const wire::StatusT& status, double now) {
  const bool trains = status.state == "training";
  const size_t width = log::terminal_width();
  if (width > 0) log::set_footer(trains ? progress_bar(status, width) : "");
  if (!trains || width > 0) {
    logged_at_ = now;
  } else if (now - logged_at_ >= kLineSeconds) {
    logged_at_ = now;
    log::info("{}{}", progress_line(status),
              status.waiting_for.empty() ? "" : "; waiting for " + status.waiting_for);
  }
}

void Chronicle::conclude(const wire::StatusT& status, const Summary& summary) {
  recorder_.observe(status);
  for (const auto& [name, value] : summary.figures())
    recorder_.add_result(name, summary.steps, value);
  const Verdict verdict = summary.verdict.value_or(Verdict());
  if (!verdict.finished()) recorder_.add_line(log::Level::kError, verdict.message);
  if (!summary.model_digest.empty()) {
    recorder_.add_fact(
        "Trained", fmt::format("{}, {} a second", counted(summary.examples, "example"),
                               with_commas(static_cast<uint64_t>(summary.examples_per_second))));
    recorder_.add_fact("Digest", summary.model_digest);
  }
  try {
    write_file_atomically(paths_.report(), watch::report_page(status, recorder_.history(), false));
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace flotilla::roles
