#include "graph/passes.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "graph/schedule.h"

namespace flotilla::graph {

void Passes::declare(config::Section& section) {
  section
      .add("recompute", recomputes,
           "Keep few activations, and [compute the others again](dense-strategies.md#memory) in "
           "the backward pass.")
      .keeps_model();
  section
      .add("recompute_checkpoints", checkpoints,
           "The layers whose outputs are kept. Unset: those that need the least memory.")
      .keeps_model();
  section.add("sync_batch_norm", syncs_batch_norm,
              "Take batch statistics over all lanes, and not over each one's batch.");
  section
      .add("fuse_elewise_add_act_ops", fuses_additions,
           "Make one op of `add`, `subtract` or `bias` and the activation or `scale` after it.")
      .keeps_model();
  section
      .add("fuse_bn_act_ops", fuses_batch_norms,
           "Make one op of `batch_norm` and the activation after it.")
      .keeps_model();
  section
      .add("fuse_relu_depthwise_conv", fuses_depthwise,
           "Fold a ReLU into the depthwise convolution after it.")
      .keeps_model();
  section.add("enable_auto_fusion", fuses_chains, "Make one op of any chain of elementwise ops.")
      .keeps_model();
  section
      .add("enable_inplace", works_in_place,
           "Let an output take the memory of a value that is no longer needed.")
      .keeps_model();
  section
      .add("sequential_execution", is_sequential,
           "Run ops in the order of the layers, and not as soon as their inputs are there.")
      .keeps_model();
  section
      .add("num_threads", threads,
           "So many independent ops of a lane run side by side. On a GPU they are streams.")
      .range(1, 64)
      .keeps_model();
}

void Passes::resolve(const config::Value& source, const Graph& graph) {
  if (!checkpoints.empty() && !recomputes)
    source["recompute_checkpoints"].fail(
        "this has an effect only with strategy.recompute; set that, or remove this");
  checkpoint_nodes.clear();
  // `check` may name a value within a layer.
  for (const std::string& name : checkpoints) {
    const auto part =
        std::ranges::find(graph.nodes().begin() + 1, graph.nodes().end(), name, &Node::name);
    checkpoint_nodes.push_back(part != graph.nodes().end()
                                   ? static_cast<size_t>(part - graph.nodes().begin())
                                   : graph.find_layer(name, source["recompute_checkpoints"]));
  }
}

std::vector<PassEffect> measure_passes(const Graph& graph, const Passes& passes, size_t examples) {
  Passes so_far{.watched = passes.watched, .checkpoint_nodes = passes.checkpoint_nodes};
  std::vector<PassEffect> effects;
  const auto measure = [&](const char* field) {
    Schedule schedule(graph, so_far, backend::cpu_device());
    PassEffect own{field, schedule.ops(), schedule.floats(examples) * sizeof(float)};
    own.is_idle = !effects.empty() && own.ops == effects.back().ops &&
                  own.activation_bytes == effects.back().activation_bytes;
    effects.push_back(std::move(own));
    return schedule;
  };
  const auto remark = [&](size_t count, const char* noun, const std::string& rest) {
    effects.back().remark = counted(count, noun) + rest;
    effects.back().is_idle = count == 0;
  };
  measure("");
  for (const auto& [field, member] :
       {std::pair{"fuse_relu_depthwise_conv", &Passes::fuses_depthwise},
        {"fuse_bn_act_ops", &Passes::fuses_batch_norms},
        {"fuse_elewise_add_act_ops", &Passes::fuses_additions},
        {"enable_auto_fusion", &Passes::fuses_chains},
        {"enable_inplace", &Passes::works_in_place}}) {
    so_far.*member = passes.*member;
    if (passes.*member) measure(field);
  }
  so_far.recomputes = passes.recomputes;
  if (passes.recomputes) {
    const std::vector<std::string> kept = measure("recompute").kept_names();
    effects.back().remark = "keeps " + join(kept);
  }
  so_far.syncs_batch_norm = passes.syncs_batch_norm;
  if (passes.syncs_batch_norm)
    remark(measure("sync_batch_norm").meetings(), "sum", " over the lanes in each batch");
  so_far.threads = passes.threads;
  if (passes.threads > 1) {
    const size_t width = measure("num_threads").most_at_once();
    remark(width > 1 ? width : 0, "op", " side by side at most");
  }
  if (passes.precision != backend::Precision::kFloat) {
    const Schedule schedule = measure("amp");
    const auto count = std::ranges::count_if(schedule.traits(), &Traits::multiplies);
    remark(static_cast<size_t>(count), "op",
           passes.precision == backend::Precision::kBf16 ? " in bf16" : " in fp16");
  }
  return effects;
}

}  // namespace flotilla::graph
