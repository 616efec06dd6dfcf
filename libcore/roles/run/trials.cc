#include "roles/run/trials.h"

#include "base/text.h"

namespace flotilla::roles {

void Trials::heed(const train::EvaluationOptions& options, const std::string& rows) {
  const std::string wanted = (options.task ? lowercase(*options.task) + "." : "") + options.watched;
  std::string way = fmt::format("{}{}{}", rows, options.weighted ? "" : ", unweighted",
                                options.watched == "group_auc"
                                    ? ", by " + printable(lowercase(options.group_by.value_or("")))
                                    : "");
  if (options.watched == "recall") way += fmt::format(", at {}", options.recall_at);
  if (options.every_steps && (watched != wanted || basis != way)) *this = {wanted, way};
}

uint64_t Trials::due_step(const train::EvaluationOptions& options) const {
  if (!options.every_steps) return UINT64_MAX;
  const auto every = static_cast<uint64_t>(*options.every_steps);
  return ((history.empty() ? 0 : history.back().step) / every + 1) * every;
}

uint64_t Trials::stop_step(const train::EvaluationOptions& options) const {
  const bool is_out =
      options.patience && !history.empty() && std::cmp_greater_equal(since_best, *options.patience);
  return is_out ? history.back().step : UINT64_MAX;
}

bool Trials::is_best(const train::Figures& figures, const train::EvaluationOptions& options) const {
  const std::optional<double> own = figures[options.watched];
  if (!own || !best || !best->figures.values.contains(options.watched)) return own.has_value();
  const double before = best->figures.values.at(options.watched);
  const bool should_rise = options.watched.ends_with("auc") || options.watched == "accuracy" ||
                           options.watched == "recall";
  return (should_rise ? *own - before : before - *own) > options.min_gain;
}

void Trials::add(const Trial& trial, const std::string& digest,
                 const train::EvaluationOptions& options) {
  constexpr size_t kMostKept = 1000;
  if (is_best(trial.figures, options)) {
    best = trial;
    best_digest = digest;
    since_best = 0;
  } else if (trial.figures[options.watched]) {
    ++since_best;
  }
  if (history.size() >= kMostKept) history.erase(history.begin());
  history.push_back(trial);
}

}  // namespace flotilla::roles
