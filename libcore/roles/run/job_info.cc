#include "roles/run/job_info.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "base/text.h"
#include "config/yaml.h"
#include "roles/run/programs.h"

namespace flotilla::roles {
namespace {

std::string as_block(const char* key, const std::vector<Routine>& program) {
  std::string text = fmt::format("{}: |\n", key);
  for (const Routine& routine : program) {
    text += fmt::format("  {}:\n", routine.place);
    for (const Instruction& each : routine.instructions)
      text += fmt::format("    {}\n", printable(each.text()));
  }
  return text;
}

}  // namespace

std::string write_job_info(const Job& job, const Cast& cast) {
  using config::Value;
  std::vector<std::string> workers = cast.workers;
  workers.insert(workers.end(), cast.accelerators.begin(), cast.accelerators.end());
  Value info = Value::map();
  info.set("version", config::encode(int64_t{1}))
      .set("worker_num", config::encode(int64_t{std::ssize(workers)}))
      .set("server_num", config::encode(int64_t{std::ssize(cast.servers)}))
      .set("worker_ips", config::encode(workers))
      .set("server_endpoints", config::encode(cast.servers))
      .set("accelerator_num", config::encode(int64_t{std::ssize(cast.accelerators)}))
      .set("optimizer_name", Value::string(job.optimizer.rule_name()))
      .set("strategy", job.write()["strategy"]);
  if (!cast.staging.empty())
    info.entry("strategy").set("pipeline_stages", config::encode(int64_t{cast.staging.back()} + 1));
  if (job.trainer.own_loop) return config::to_yaml(info);
  return config::to_yaml(info) + as_block("origin_startup", startup_program(job)) +
         as_block("origin_main", forward_program(job)) +
         as_block("distributed_main", distributed_program(job, cast));
}

// An arrow leads from each instruction that writes a name to each later one that reads it. What
// another place writes may come later in the text.
std::string draw_program(const Job& job, const Cast& cast) {
  const std::vector<Routine> program = distributed_program(job, cast);
  std::string text = "digraph job {\n  node [shape=box, fontname=sans];\n";
  std::multimap<std::string, std::pair<size_t, size_t>> writers;
  for (size_t r = 0; r < program.size(); ++r) {
    text += fmt::format("  subgraph cluster_{} {{\n    label={};\n", r,
                        double_quoted(program[r].place));
    for (size_t i = 0; i < program[r].instructions.size(); ++i) {
      const Instruction& each = program[r].instructions[i];
      text += fmt::format("    n{}_{} [label={}];\n", r, i, double_quoted(each.label()));
      for (const std::string& name : each.writes) writers.emplace(name, std::pair(r, i));
    }
    text += "  }\n";
  }
  for (size_t r = 0; r < program.size(); ++r) {
    for (size_t i = 0; i < program[r].instructions.size(); ++i) {
      const Instruction& each = program[r].instructions[i];
      std::set<std::pair<size_t, size_t>> sources;
      for (const std::string& name : each.reads) {
        for (auto [at, end] = writers.equal_range(name); at != end; ++at) {
          const auto [routine, place] = at->second;
          if (each.source ? routine == each.source && program[routine].instructions[place].is_outlet
                          : routine == r && place < i)
            sources.insert(at->second);
        }
      }
      for (const auto& [routine, place] : sources)
        text += fmt::format("  n{}_{} -> n{}_{}{};\n", routine, place, r, i,
                            each.source ? " [style=dashed]" : "");
    }
  }
  return text + "}\n";
}

}  // namespace flotilla::roles
