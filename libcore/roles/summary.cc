#include "roles/summary.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::roles {
namespace {

using Json = nlohmann::ordered_json;
using train::Evaluation;

constexpr size_t kMaxSummaryBytes = 64 << 20;
constexpr std::array<std::pair<const char*, std::optional<double> Evaluation::*>, 5> kFigures{{
    {"auc", &Evaluation::auc},
    {"logloss", &Evaluation::logloss},
    {"accuracy", &Evaluation::accuracy},
    {"rmse", &Evaluation::rmse},
    {"mae", &Evaluation::mae},
}};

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
                  .evaluation = {eval.at("examples")},
                  .table_rows = json.at("table_rows"),
                  .recoveries = json.at("recoveries"),
                  .steps_redone = json.at("steps_redone")};
  summary.bad_training_rows -= summary.bad_evaluation_rows;
  for (const auto& [name, figure] : kFigures) {
    if (!eval.at(name).is_null()) summary.evaluation.*figure = eval.at(name).get<double>();
  }
  if (!json.at("model_digest").is_null()) summary.model_digest = json.at("model_digest");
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
            {"examples", evaluation.examples},
            {"bad_rows", bad_evaluation_rows}};
  for (const auto& [name, figure] : kFigures) {
    const std::optional<double>& value = evaluation.*figure;
    eval[name] = value ? Json(*value) : Json();
  }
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
  for (const auto& [name, sums] : stats) json["stats"][name] = stat_json(sums);
  write_file_atomically(file, json.dump(2) + "\n");
}

std::vector<std::pair<std::string, double>> Summary::figures() const {
  std::vector<std::pair<std::string, double>> found;
  for (const auto& [name, figure] : kFigures) {
    if (const auto& value = evaluation.*figure) found.emplace_back(name, *value);
  }
  return found;
}

std::string Summary::text() const {
  std::string text =
      fmt::format("trained    {} in {}, {} a second\n", counted(examples, "example"),
                  counted(steps, "step"), with_commas(static_cast<uint64_t>(examples_per_second)));
  if (const uint64_t bad = bad_training_rows + bad_evaluation_rows; bad > 0) {
    text += fmt::format("skipped    {}; the logs in the output folder name the first\n",
                        counted(bad, "bad row"));
  }
  if (recoveries > 0) {
    text += fmt::format("recovered  {}, with {} redone\n", counted(recoveries, "time"),
                        counted(steps_redone, "step"));
  }
  if (evaluation.examples > 0) {
    text += "evaluated  " + counted(evaluation.examples, "example");
    for (const auto& [name, value] : figures()) text += fmt::format(", {} {:.4f}", name, value);
    text += '\n';
  }
  return text +
         fmt::format("model      {}, digest {}\n", counted(table_rows, "table row"), model_digest);
}

}  // namespace flotilla::roles
