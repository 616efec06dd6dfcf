#include "roles/run/summary.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "roles/run/figures.h"
#include "watch/report.h"

namespace flotilla::roles {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxSummaryBytes = 64 << 20;

Json trial_json(const Trials::Trial& trial) {
  Json json{{"step", trial.step}};
  write_figures(trial.figures, json, true);
  return json;
}

Json trials_json(const Trials& trials) {
  Json json{{"metric", printable(trials.watched)},
            {"basis", trials.basis},
            {"stopped_early", trials.has_stopped},
            {"since_best", trials.since_best},
            {"best", nullptr}};
  if (trials.best) json["best"] = trial_json(*trials.best);
  if (!trials.best_digest.empty()) json["best"]["model_digest"] = trials.best_digest;
  for (const Trials::Trial& trial : trials.history) json["history"].push_back(trial_json(trial));
  return json;
}

Trials trials_of(const Json& json) {
  Trials trials{.watched = json.at("metric"),
                .basis = json.value("basis", ""),
                .since_best = json.at("since_best"),
                .has_stopped = json.at("stopped_early")};
  for (const Json& trial : json.at("history"))
    trials.history.push_back({trial.at("step"), read_figures(trial)});
  if (const Json& best = json.at("best"); !best.is_null()) {
    trials.best = {best.at("step"), read_figures(best)};
    trials.best_digest = best.value("model_digest", "");
  }
  return trials;
}

Json pass_json(const PassReport& pass) {
  Json json{{"name", pass.name}, {"outcome", pass.outcome}};
  if (!pass.why_held.empty()) json["why_held"] = pass.why_held;
  if (pass.step == 0) return json;
  json.update({{"step", pass.step}, {"table_rows", pass.table_rows}});
  write_figures(pass.figures, json, true);
  return json;
}

PassReport pass_of(const Json& json) {
  PassReport pass{json.at("name"), json.at("outcome"), json.value("why_held", ""),
                  json.value("step", uint64_t{0})};
  if (pass.step > 0) pass.figures = read_figures(json);
  pass.table_rows = json.value("table_rows", uint64_t{0});
  return pass;
}

// A whole sum is written as an integer, and a field of one column as a number.
Json stat_json(const std::vector<double>& sums) {
  Json list = Json::array();
  for (const double sum : sums)
    list.push_back(sum == std::floor(sum) ? Json(static_cast<int64_t>(sum)) : Json(sum));
  return sums.size() == 1 ? list[0] : list;
}

Summary from_json(const Json& json) {
  const Json& eval = json.at("eval");
  Summary summary{.training_data = {json.at("files"), json.at("bytes")},
                  .evaluation_data = {eval.at("files"), eval.at("bytes")},
                  .steps = json.at("steps"),
                  .examples = json.at("examples"),
                  .bad_training_rows = json.at("bad_rows"),
                  .bad_evaluation_rows = eval.at("bad_rows"),
                  .examples_per_second = json.at("examples_per_second"),
                  .evaluation = read_evaluation(eval),
                  .table_rows = json.at("table_rows"),
                  .recoveries = json.at("recoveries"),
                  .steps_redone = json.at("steps_redone")};
  summary.bad_training_rows -= summary.bad_evaluation_rows;
  if (json.contains("evaluations")) summary.trials = trials_of(json["evaluations"]);
  for (const Json& pass : json.value("passes", Json::array()))
    summary.passes.push_back(pass_of(pass));
  if (!json.at("model_digest").is_null()) summary.model_digest = json.at("model_digest");
  if (json.contains("loss_scale")) summary.loss_scale = json["loss_scale"];
  summary.skipped_steps = json.value("skipped_steps", uint64_t{0});
  summary.on_gpus = json.value("device", "cpu") == "cuda";
  summary.counters = json.value("counters", summary.counters);
  const Json stats = json.value("stats", Json::object());
  for (const auto& [name, sums] : stats.items())
    summary.stats[name] =
        sums.is_array() ? sums.get<std::vector<double>>() : std::vector{sums.get<double>()};
  if (json.at("status") == "finished") summary.verdict = Verdict();
  if (json.at("status") == "failed") {
    summary.verdict = {wire::Outcome::Failed, json.at("error"), json.at("node")};
  }
  return summary;
}

}  // namespace

DataSize DataSize::of(std::span<const uint64_t> file_bytes) {
  return {file_bytes.size(), std::accumulate(file_bytes.begin(), file_bytes.end(), uint64_t{0})};
}

std::string DataSize::describe() const {
  return fmt::format("{} of {}", counted(files, "file"), counted(bytes, "byte"));
}

void DataSize::check_same_as(DataSize trained) const {
  if (*this == trained) return;
  throw InputError(
      "data.train is {}, but the run in the output folder was trained on {}; choose another "
      "--output, or restore the data and skip its bad rows with data.max_bad_rows",
      describe(), trained.describe());
}

std::optional<Summary> Summary::read(const Path& file) {
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) return std::nullopt;
  try {
    const Json json = Json::parse(read_file(file, kMaxSummaryBytes));
    if (json.at("version") != kSummaryVersion) {
      throw InputError("{} has format version {}, and this release reads {}; upgrade Flotilla",
                       file.string(), json.at("version").dump(), kSummaryVersion);
    }
    return from_json(json);
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged or is not Flotilla's: {}; choose another --output",
                     file.string(), error.what());
  }
}

void Summary::write(const Path& file) const {
  Json json{{"version", kSummaryVersion}, {"status", "running"}};
  if (verdict) json["status"] = verdict->finished() ? "finished" : "failed";
  if (verdict && !verdict->finished()) {
    json["error"] = printable(verdict->message);
    json["node"] = printable(verdict->node);
  }
  Json eval{{"files", evaluation_data.files},
            {"bytes", evaluation_data.bytes},
            {"examples", 0},
            {"bad_rows", bad_evaluation_rows}};
  write_evaluation(evaluation, eval);
  json.update({{"files", training_data.files},
               {"bytes", training_data.bytes},
               {"steps", steps},
               {"examples", examples},
               {"bad_rows", bad_training_rows + bad_evaluation_rows},
               {"examples_per_second", examples_per_second},
               {"eval", eval},
               {"table_rows", table_rows},
               {"recoveries", recoveries},
               {"steps_redone", steps_redone},
               {"model_digest", model_digest.empty() ? Json() : Json(model_digest)},
               {"device", on_gpus ? "cuda" : "cpu"},
               {"counters", counters}});
  if (loss_scale) json.update({{"loss_scale", *loss_scale}, {"skipped_steps", skipped_steps}});
  if (!trials.history.empty()) json["evaluations"] = trials_json(trials);
  for (const auto& [name, sums] : stats) json["stats"][name] = stat_json(sums);
  for (const wire::TableStatusT& table : tables) json["tables"].push_back(watch::table_json(table));
  for (const PassReport& pass : passes) json["passes"].push_back(pass_json(pass));
  write_file_atomically(file, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

void Summary::add(PassReport report) {
  constexpr size_t kMostPasses = 100;
  std::erase_if(passes, [&](const PassReport& each) { return each.name >= report.name; });
  if (passes.size() >= kMostPasses) passes.erase(passes.begin());
  passes.push_back(std::move(report));
}

std::vector<std::pair<std::string, double>> Summary::figures() const {
  std::vector<std::pair<std::string, double>> found;
  for (const train::TaskFigures& task : evaluation) {
    for (const auto& [name, value] : task.whole.values)
      found.emplace_back(&task == evaluation.data() ? name : printable(task.name) + "." + name,
                         value);
  }
  return found;
}

std::string Summary::text() const {
  std::string text =
      fmt::format("trained    {} in {}, {} a second\n", counted(examples, "example"),
                  counted(steps, "step"), with_commas(static_cast<uint64_t>(examples_per_second)));
  if (const uint64_t bad = bad_training_rows + bad_evaluation_rows; bad > 0) {
    text += fmt::format("skipped    {}; rejects.jsonl in the output folder has them\n",
                        counted(bad, "bad row"));
  }
  if (skipped_steps > 0)
    text += fmt::format("skipped    {} that overflowed fp16\n", counted(skipped_steps, "step"));
  if (recoveries > 0) {
    text += fmt::format("recovered  {}, with {} redone\n", counted(recoveries, "time"),
                        counted(steps_redone, "step"));
  }
  for (const train::TaskFigures& task : evaluation) {
    if (task.whole.examples > 0)
      text +=
          fmt::format("evaluated  {}{}\n", evaluation.size() > 1 ? printable(task.name) + ": " : "",
                      describe(task.whole));
  }
  for (const PassReport& pass : passes) {
    if (pass.outcome == "held")
      text += fmt::format("held       pass {}: {}\n", pass.name, pass.why_held);
  }
  if (trials.best) {
    text += fmt::format("best       at step {}{}: {}{}\n", with_commas(trials.best->step),
                        trials.has_stopped ? ", and so it stopped early" : "",
                        describe(trials.best->figures),
                        trials.best_digest.empty() ? "" : "; kept in best-model");
  }
  return text +
         fmt::format("model      {}, digest {}\n", counted(table_rows, "table row"), model_digest);
}

}  // namespace flotilla::roles
