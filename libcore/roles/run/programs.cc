#include "roles/run/programs.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "graph/cuts.h"
#include "graph/schedule.h"
#include "roles/job/parameter_rules.h"
#include "roles/job/stages.h"

namespace flotilla::roles {
namespace {

using Words = std::vector<std::string>;

Words gradients_of(Words names) {
  for (std::string& name : names) name += "@grad";
  return names;
}

Words names_at(const Layout& layout, Home home) {
  Words names;
  for (const Parameter& each : layout.parameters) {
    if (each.home == home) names.push_back(each.name);
  }
  return names;
}

// One for all the parameters of a home that have the same optimizer.
void add_updates(const Job& job, Home home, Routine& routine) {
  const size_t first = routine.instructions.size();
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    const Parameter& own = job.layout.parameters[p];
    if (own.home != home || job.optimizers[p].frozen) continue;
    const std::string rule = own.statistic ? "follows the data" : job.optimizers[p].describe();
    const std::span made = std::span(routine.instructions).subspan(first);
    const auto found = std::ranges::find(made, rule, &Instruction::remark);
    Instruction& update =
        found != made.end()
            ? *found
            : routine.instructions.emplace_back(Instruction{
                  .verb = "update", .remark = rule, .is_outlet = home == Home::kShards});
    update.writes.push_back(own.name);
    update.reads.push_back(own.name + "@grad");
  }
}

// Writes the steps of a schedule. Values have the names that the whole graph gives them.
class StepWriter {
 public:
  StepWriter(const Job& job, const graph::Schedule& schedule, size_t stage, Routine& routine)
      : graph_(*job.graph), schedule_(schedule), stage_(stage), own_(routine.instructions) {}

  void write(bool has_backward) {
    const Words imported = names_of(schedule_.graph().imports().nodes);
    const Words exported = names_of(schedule_.graph().exports().nodes);
    const auto stage = [](size_t number) { return fmt::format("stage {}", number); };
    if (!imported.empty())
      own_.push_back(
          {"receive", imported, imported, "from " + stage(stage_ - 1), false, stage_ - 1});
    for (const graph::Step& step : schedule_.steps()) {
      if (step.kind != graph::Step::Kind::kLoss) {
        write(step);
      } else if (schedule_.nodes().size() == graph_.nodes().size()) {
        const Words output = names_of({step.node});
        own_.push_back(
            {"loss", has_backward ? gradients_of(output) : Words{"loss"}, {output[0], "labels"}});
        if (!has_backward) return;
      } else {
        const Words back = gradients_of(exported);
        own_.push_back({"send", exported, exported, "to " + stage(stage_ + 1), true});
        own_.push_back({"receive", back, back, "from " + stage(stage_ + 1), false, stage_ + 1});
      }
    }
    if (!imported.empty())
      own_.push_back({"send", gradients_of(imported), gradients_of(imported),
                      "to " + stage(stage_ - 1), true});
  }

 private:
  Words names_of(const std::vector<size_t>& nodes) const {
    Words names(nodes.size());
    std::ranges::transform(nodes, names.begin(), [&](size_t n) { return graph_.nodes()[n].name; });
    return names;
  }

  Words parameters_of(size_t node) const {
    const Layout& layout = graph_.layout();
    const config::Value& layer = graph_.layers().items[graph_.layer_of(node)];
    const std::string owner = layer[layer["shares"].is_null() ? "name" : "shares"].text + ".";
    Words names;
    for (size_t p = 0; p < layout.parameters.size(); ++p) {
      const Parameter& each = layout.parameters[p];
      if (each.sparse ? schedule_.traits()[node].looks_up() && each.name.starts_with(owner)
                      : std::ranges::count(schedule_.nodes()[node].parameters, p) > 0)
        names.push_back(each.name);
    }
    return names;
  }

  void write(const graph::Step& step) {
    if (step.node >= graph_.nodes().size() ||
        std::ranges::count(schedule_.graph().imports().nodes, step.node) > 0)
      return;
    const graph::Node& node = schedule_.nodes()[step.node];
    const Words output = names_of({step.node});
    if (step.meeting.size > 0) own_.push_back({"allreduce", {}, {}, "the sums of " + output[0]});
    const graph::Traits& traits = schedule_.traits()[step.node];
    const bool is_forward = step.kind == graph::Step::Kind::kForward;
    if (is_forward ? step.output == graph::Slot::kNone : step.phase < traits.backward_sums.size())
      return;
    const std::string type = node.name != output[0]
                                 ? "fused"
                                 : graph_.layers().items[graph_.layer_of(step.node)]["type"].text;
    Words reads = names_of(node.inputs);
    if (traits.looks_up()) reads.emplace_back("ids");
    std::ranges::move(parameters_of(step.node), std::back_inserter(reads));
    if (is_forward) {
      const backend::Precision precision = schedule_.passes().precision;
      std::string remark = node.shape.describe();
      if (node.name != output[0]) remark += ", of " + node.name;
      if (traits.multiplies && precision != backend::Precision::kFloat)
        remark += precision == backend::Precision::kBf16 ? ", in bf16" : ", in fp16";
      own_.push_back({type, output, reads, remark + (step.repeats ? ", again" : "")});
      return;
    }
    std::erase_if(reads,
                  [](const auto& name) { return name == "ids" || name == graph::kDenseInput; });
    Words kept = gradients_of(output);
    if (step.output != graph::Slot::kNone) kept.push_back(output[0]);
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != graph::Slot::kNone) kept.push_back(graph_.nodes()[node.inputs[i]].name);
    }
    own_.push_back({type + "_backward", gradients_of(reads), kept});
  }

  const graph::Graph& graph_;
  const graph::Schedule& schedule_;
  const size_t stage_;
  std::vector<Instruction>& own_;
};

Instruction reading(std::string remark) {
  return {"read", {graph::kDenseInput, "ids", "labels"}, {}, std::move(remark)};
}

std::string describe_batches(const train::StepOptions& step) {
  std::string text = step.batches() > 1 ? fmt::format("{} batches", step.batches()) : "a batch";
  if (step.micro_batches > 1) text += fmt::format(" in {} micro-batches", step.micro_batches);
  return text + " of each lane";
}

Routine worker_routine(const Job& whole, const Cast& cast, size_t stage, size_t stages) {
  const Job job = job_of_stage(whole, cast.staging, stage);
  const Strategy& strategy = job.strategy;
  Routine own{cast.staging.empty() ? "each worker" : fmt::format("each worker of stage {}", stage),
              {reading(describe_batches(strategy.step))}};
  const Words sharded = names_at(job.layout, Home::kShards);
  if (!sharded.empty()) own.instructions.push_back({"pull", sharded, sharded, "", false, stages});
  StepWriter(whole, graph::Schedule(*job.graph, strategy.passes, backend::cpu_device()), stage, own)
      .write(true);
  if (!sharded.empty()) {
    const std::string remark =
        strategy.exchange.is_geo()
            ? fmt::format("as the change after {} local updates", strategy.exchange.geo_steps)
            : "";
    own.instructions.push_back(
        {"push", gradients_of(sharded), gradients_of(sharded), remark, true});
  }
  const Words held = names_at(job.layout, Home::kWorkers);
  if (!held.empty() && !strategy.step.local_sgd)
    own.instructions.push_back(
        {cast.workers.size() > stages ? "allreduce" : "sum", gradients_of(held), gradients_of(held),
         strategy.step.dgc ? "over the lanes, compressed" : "over the lanes"});
  add_updates(job, Home::kWorkers, own);
  if (!held.empty() && strategy.step.local_sgd)
    own.instructions.push_back(
        {"average", held, held,
         fmt::format("over the lanes, every {} steps", strategy.step.local_steps)});
  return own;
}

// The worker's lookups and the accelerator's layers are as two stages.
std::vector<Routine> heter_routines(const Job& job) {
  const Cast cast{.staging = graph::lookups_apart(*job.graph)};
  std::vector program{worker_routine(job, cast, 0, 2), worker_routine(job, cast, 1, 2)};
  program[0].place = "each worker (stage 0)";
  program[1].place = "each accelerator (stage 1)";
  std::vector<Instruction>& worker = program[0].instructions;
  std::vector<Instruction>& accelerator = program[1].instructions;
  const Words dense = accelerator.back().reads;
  accelerator.front() = {"receive", accelerator.front().writes, accelerator.front().writes,
                         "with the looked-up values"};
  accelerator.back() = {"send", dense, dense, "to stage 0", true};
  worker.push_back({"receive", dense, dense, "from stage 1", false, 1});
  worker.push_back({"push", dense, dense, "with those of the tables", true});
  return program;
}

}  // namespace

std::string Instruction::text() const {
  return fmt::format("{}{}({}){}", writes.empty() || writes == reads ? "" : join(writes) + " = ",
                     verb, join(reads), remark.empty() ? "" : "  # " + remark);
}

std::string Instruction::label() const {
  constexpr size_t kMostNames = 3;
  if (writes.empty()) return verb + " " + remark;
  if (writes.size() <= kMostNames) return verb + " " + join(writes);
  return fmt::format("{} {} and {} more", verb, writes[0], writes.size() - 1);
}

std::vector<Routine> startup_program(const Job& job) {
  Routine own{"once"};
  own.instructions.reserve(job.layout.parameters.size());
  for (const Parameter& each : job.layout.parameters) {
    own.instructions.push_back(
        {job.trainer.init_from.empty() ? "initialize" : "load",
         {each.name},
         {job.trainer.init_from.empty() ? describe(each.initializer) : job.trainer.init_from[0]},
         fmt::format("[{}]{}", fmt::join(each.shape, " x "), each.sparse ? " for each id" : "")});
  }
  return {own};
}

std::vector<Routine> forward_program(const Job& job) {
  Routine own{"for each batch", {reading("")}};
  StepWriter(job, graph::Schedule(*job.graph, {.is_sequential = true}, backend::cpu_device()), 0,
             own)
      .write(false);
  return {own};
}

std::vector<Routine> distributed_program(const Job& job, const Cast& cast) {
  const size_t stages = cast.staging.empty() ? 1 : cast.staging.back() + 1;
  std::vector<Routine> program(stages);
  for (size_t stage = 0; stage < stages; ++stage)
    program[stage] = worker_routine(job, cast, stage, stages);
  if (!cast.accelerators.empty()) program = heter_routines(job);
  const Words pushed = gradients_of(names_at(job.layout, Home::kShards));
  if (pushed.empty()) return program;
  program.push_back(
      {cast.servers.empty() ? "the shards on each worker" : "each pserver",
       {{job.strategy.sync ? "sum" : "take", pushed, pushed,
         job.strategy.sync ? "over the lanes" : "of one push, as it comes", false, 0}}});
  add_updates(job, Home::kShards, program.back());
  return program;
}

}  // namespace flotilla::roles
