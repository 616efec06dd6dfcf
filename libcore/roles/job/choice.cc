#include "roles/job/choice.h"

#include <algorithm>

#include "base/text.h"
#include "config/yaml.h"
#include "graph/cuts.h"
#include "roles/job/parameter_rules.h"
#include "roles/job/stages.h"

namespace flotilla::roles {
namespace {

using config::Value;

// A plainer strategy is kept unless another is forecast to be so much faster.
constexpr double kWorthwhileGain = 1.03;

// One answer to a question: some fields of the strategy, or none for their defaults.
struct Answer {
  std::string label;
  Value fields = Value::map();
};
struct Question {
  const char* topic;
  std::vector<Answer> answers;  // The plainest first.
};

Answer answer_of(std::string label, const std::string& fields) {
  return {std::move(label), config::parse_yaml(fields, "strategy.auto")};
}

class Chooser {
 public:
  Chooser(const Value& source, const Measures& measures)
      : source_(source), written_(source["strategy"]), on_(measures), plain_(source) {
    ask_mode();
    ask("recomputation", "recompute", {{"none"}, answer_of("on", "{recompute: true}")});
    ask_buckets();
    if (may_change("precision"))
      ask("precision", "amp", {{"fp32"}, answer_of("bf16", "{amp: true}")});
    if (may_change("compression"))
      ask("compression", "dgc", {{"none"}, answer_of("dgc", "{dgc: true}")});
  }

  Choice choose() {
    try_all({});
    const auto fits = [](const Trial& each) { return each.forecast.missing_bytes == 0; };
    if (trials_.empty()) std::rethrow_exception(first_refusal_);
    const Trial* best = nullptr;
    for (const Trial& each : trials_) {
      if (fits(each) && (best == nullptr || rate(each) > kWorthwhileGain * rate(*best)))
        best = &each;
    }
    if (best == nullptr) refuse();
    Choice choice{"", explain(*best)};
    for (const std::string& line : choice.reasons) choice.text += "# " + printable(line) + "\n";
    choice.text += config::to_yaml(best->file);
    return choice;
  }

 private:
  struct Trial {
    std::vector<size_t> answers;
    Value file;
    Forecast forecast;
    Home home;  // Of the dense parameters.
  };

  static double rate(const Trial& trial) { return trial.forecast.examples_per_second; }

  bool may_change(const char* what) const {
    return !on_.has_trained && plain_.strategy.may_change(what);
  }

  bool is_written(const char* key, bool as) const {
    bool value = !as;
    if (!written_[key].is_null()) config::decode(written_[key], value);
    return value == as;
  }

  void ask(const char* topic, const char* key, std::vector<Answer> answers) {
    if (written_[key].is_null()) questions_.push_back({topic, std::move(answers)});
  }

  void ask_mode() {
    const Strategy& own = plain_.strategy;
    const bool is_free = own.mode == Strategy::Mode::kCollective && written_["mode"].is_null();
    const bool is_open = written_["sync"].is_null() && written_["async"].is_null();
    const bool may_be_stale = is_open ? may_change("staleness")
                                      : !is_written("sync", true) && !is_written("async", false);
    std::vector<Answer> answers;
    const auto add_served = [&](const char* mode) {
      if (is_open || !may_be_stale)
        answers.push_back(answer_of(mode, fmt::format("{{mode: {}, sync: true}}", mode)));
      if (may_be_stale)
        answers.push_back(answer_of(fmt::format("asynchronous {}", mode),
                                    fmt::format("{{mode: {}, sync: false}}", mode)));
    };
    if (is_free && on_.accelerators == 0)
      answers.push_back(answer_of("collective", "{mode: collective}"));
    if (is_free && on_.servers > 0) add_served(on_.accelerators > 0 ? "heter" : "ps");
    for (size_t stages = is_free ? 2 : 1; stages <= on_.workers && on_.accelerators == 0;
         ++stages) {
      if (on_.workers % stages == 0 && (is_free || own.step.pipelines))
        add_pipelines(stages, answers);
    }
    if (!answers.empty()) questions_.push_back({"mode", std::move(answers)});
  }

  void add_pipelines(size_t stages, std::vector<Answer>& answers) const {
    const graph::Graph& graph = *plain_.graph;
    const graph::Staging& fixed = plain_.staging.empty() ? graph.written_staging() : plain_.staging;
    if (std::cmp_not_equal(plain_.strategy.step.stages.value_or(stages), stages) ||
        (fixed.empty() ? stages > graph::most_stages(graph) : stages != fixed.back() + 1))
      return;
    Answer answer = answer_of("", fmt::format("{{mode: pipeline, pipeline_stages: {}}}", stages));
    std::string where;
    if (fixed.empty() && stages > 1) {
      const std::vector<std::string> cuts =
          graph::cuts_of(graph, cut_by_cost(plain_, stages, on_.node_seconds,
                                            on_.on_gpus ? on_.gpu_memory : on_.worker_memory));
      answer.fields.set("pipeline_cuts", config::encode(cuts));
      where = " cut at " + join(cuts);
    }
    const bool is_set = !written_["pipeline_micro_batch"].is_null();
    for (const size_t count : {size_t{1}, 2 * stages, 4 * stages, 8 * stages}) {
      answer.label =
          fmt::format("a pipeline of {}{}{}", counted(stages, "stage"), where,
                      is_set || count == 1 ? "" : fmt::format(", in {} micro-batches", count));
      answer.fields.set("pipeline_micro_batch", config::encode(static_cast<int64_t>(count)));
      if (!is_set || count == 1) answers.push_back(answer);
    }
  }

  void ask_buckets() {
    if (on_.workers == 1 || !written_["fuse_grad_size_in_MB"].is_null() ||
        is_written("fuse_all_reduce_ops", false))
      return;
    std::vector<Answer> answers;
    if (written_["fuse_all_reduce_ops"].is_null()) answers.push_back({"one for each parameter"});
    for (const int megabytes : {64, 16, 4, 1})
      answers.push_back(answer_of(
          fmt::format("{} MB", megabytes),
          fmt::format("{{fuse_all_reduce_ops: true, fuse_grad_size_in_MB: {}}}", megabytes)));
    questions_.push_back({"buckets", std::move(answers)});
  }

  void try_all(std::vector<size_t> answers) {
    if (answers.size() == questions_.size()) return try_one(std::move(answers));
    const size_t count = questions_[answers.size()].answers.size();
    for (answers.push_back(0); answers.back() < count; ++answers.back()) try_all(answers);
  }

  // A job refuses what does not combine, so no rule is repeated here. The lanes, and with them the
  // global batch, are the same in every mode.
  void try_one(std::vector<size_t> answers) try {
    Value file = Value::map().set("strategy", Value::map());
    for (size_t i = 0; i < answers.size(); ++i) {
      const Value& fields = questions_[i].answers[answers[i]].fields;
      for (const std::string& key : fields.names) {
        if (written_[key].is_null()) file.entry("strategy").set(key, fields[key]);
      }
    }
    if (!plain_.trainer.lanes)
      file.entry("trainer").set("lanes", config::encode(static_cast<int64_t>(on_.lanes)));
    const Job job(with_choice(source_, file));
    job.check_accelerators(on_.accelerators);
    if (on_.workers + on_.accelerators + on_.servers > 1)
      job.check_cluster(on_.workers + on_.accelerators, on_.servers);
    if (job.strategy.step.micro_batches != plain_.strategy.step.micro_batches &&
        job.graph->mixes_rows())
      return;
    trials_.push_back({std::move(answers), std::move(file), forecast(job, on_),
                       job.layout.has_any(Home::kWorkers) ? Home::kWorkers : Home::kShards});
  } catch (const InputError&) {
    if (!first_refusal_) first_refusal_ = std::current_exception();
  }

  [[noreturn]] void refuse() const {
    const Trial& nearest = *std::ranges::min_element(
        trials_, {}, [](const Trial& each) { return each.forecast.missing_bytes; });
    std::vector<std::string> parts(questions_.size());
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i] = fmt::format("{}: {}", questions_[i].topic,
                             questions_[i].answers[nearest.answers[i]].label);
    throw InputError(
        "strategy.auto finds nothing that fits: at best a {} lacks {} ({}); add that memory or "
        "more nodes, or lower the batch size or the layers' widths",
        nearest.forecast.short_role, bytes_text(nearest.forecast.missing_bytes), join(parts, "; "));
  }

  // Against the best that answers one question otherwise.
  std::string reason(const Trial& best, size_t question) const {
    const auto merit = [](const Trial& each) {
      return std::pair(-each.forecast.missing_bytes, rate(each));
    };
    const auto differs = [&](const Trial& each) {
      return each.answers[question] != best.answers[question];
    };
    const auto is_neighbour = [&](const Trial& each) {
      return question == 0 || each.answers[0] == best.answers[0];
    };
    const Trial* rival = nullptr;
    for (const Trial& each : trials_) {
      if (differs(each) && is_neighbour(each) && (rival == nullptr || merit(each) > merit(*rival)))
        rival = &each;
    }
    if (rival == nullptr) return "nothing else suits this job and cluster";
    const std::string& label = questions_[question].answers[rival->answers[question]].label;
    if (rival->forecast.missing_bytes > 0)
      return fmt::format("with {} a {} would lack {}", quote_whole(label),
                         rival->forecast.short_role, bytes_text(rival->forecast.missing_bytes));
    if (rate(*rival) >= rate(best))
      return fmt::format("{} would gain next to nothing", quote_whole(label));
    return fmt::format("the next best, {}, would give {} examples/s", quote_whole(label),
                       roughly(rate(*rival)));
  }

  static std::string quote_whole(const std::string& label) { return "'" + label + "'"; }

  std::vector<std::string> explain(const Trial& best) const {
    std::vector<std::string> lines;
    const auto add_link = [&](bool is_there, const char* whom, const Measures::Link& link) {
      if (is_there)
        lines.push_back(
            fmt::format("the slowest link {} carries {}/s, with round trips of {:.2f} ms", whom,
                        bytes_text(link.bytes_per_second), 1e3 * link.round_trip));
    };
    add_link(on_.workers + on_.accelerators > 1, "among the workers", on_.among_workers);
    add_link(on_.servers > 0, "to a pserver", on_.to_servers);
    for (size_t i = 0; i < questions_.size(); ++i)
      lines.push_back(fmt::format("{}: {}, as {}", questions_[i].topic,
                                  questions_[i].answers[best.answers[i]].label, reason(best, i)));
    lines.push_back(
        fmt::format("homes: dense parameters on {}, as the mode has it", describe(best.home)));
    lines.push_back(fmt::format("the predicted rate is {} examples/s", roughly(rate(best))));
    return lines;
  }

  const Value& source_;
  const Value& written_;
  const Measures& on_;
  const Job plain_;
  std::vector<Question> questions_;
  std::vector<Trial> trials_;
  std::exception_ptr first_refusal_;
};

}  // namespace

Choice choose_strategy(const Value& source, const Measures& measures) {
  return Chooser(source, measures).choose();
}

Value with_choice(Value source, const Value& choice) {
  for (const std::string& section : choice.names) {
    for (const std::string& key : choice[section].names) {
      if (source[section][key].is_null()) source.entry(section).set(key, choice[section][key]);
    }
  }
  for (const char* key : {"auto", "auto_may_change"}) source.entry("strategy").take(key);
  return source;
}

}  // namespace flotilla::roles
