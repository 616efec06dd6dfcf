// The passes over a graph have their effects, and leave its results alone.
#include "op_cases.h"

namespace flotilla::testing {
namespace {

using graph::Passes;
using graph::Schedule;

graph::Graph graph_of(const std::string& layers) {
  return {config::parse_yaml(layers, "test"), {2, {"a", "b", "c"}, {"shared", "shared", "c"}}};
}

// It has something for every pass. With `norm` as an elementwise layer, no op mixes rows.
graph::Graph busy_graph(const char* norm = "batch_norm") {
  return graph_of(fmt::format(R"(
- {{name: e, type: embedding, dim: 5}}
- {{name: x, type: concat, input: [e, dense_input]}}
- {{name: wide, type: dense, units: 48}}
- {{name: image, type: reshape, shape: [4, 4, 3]}}
- {{type: relu}}
- {{type: depthwise_conv}}
- {{type: {0}}}
- {{name: act, type: prelu}}
- {{type: conv}}
- {{name: normed, type: {0}}}
- {{type: add, input: [normed, image]}}
- {{type: tanh}}
- {{name: pooled, type: max_pool, size: 2}}
- {{name: side, type: dense, input: x, units: 17}}
- {{type: dropout, rate: 0.3}}
- {{name: smooth, type: gelu}}
- {{type: multiply, input: [smooth, x]}}
- {{name: again, type: dense, units: 17, shares: side}}
- {{name: pairs, type: dot_interaction, input: e}}
- {{type: concat, input: [again, pooled, pairs]}}
- {{type: dense, units: 1}})",
                              norm));
}

Passes random_passes(uint64_t seed, const graph::Graph& graph) {
  const auto coin = [&](uint64_t number) { return draw(seed, number) % 2 == 0; };
  Passes passes{coin(0), coin(1), coin(2), coin(3), coin(4), coin(5)};
  passes.is_sequential = coin(6) && coin(7);
  if (!passes.recomputes && !passes.is_sequential)
    passes.threads = static_cast<int64_t>(1 + draw(seed, 8) % 3);
  for (uint64_t i = 0; passes.recomputes && i < draw(seed, 9) % 4; ++i)
    passes.checkpoint_nodes.push_back(1 + draw(seed, 10 + i) % (graph.nodes().size() - 1));
  return passes;
}

Schedule on_cpu(const graph::Graph& graph, const Passes& passes = {}) {
  return {graph, passes, backend::cpu_device()};
}

}  // namespace

TEST_CASE("random passes leave the results alone") {
  const OpCase c(busy_graph(), 19, 4);
  const Results plain = run_case(backend::cpu_device(), c);
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Passes passes = random_passes(seed, c.graph);
    REQUIRE(run_case(backend::cpu_device(), c, passes).is_near(plain));
    // But for fusion they do the same arithmetic.
    passes.fuses_additions = passes.fuses_batch_norms = passes.fuses_chains = false;
    const Results same = run_case(backend::cpu_device(), c, passes);
    REQUIRE((same.d_weights == plain.d_weights && same.d_rows == plain.d_rows));
  }
}

TEST_CASE("passes, pieces and 16 bits give the CPU's results", "[gpu]") {
  const auto gpu = open_gpu();
  if (!gpu) return;
  const OpCase c(busy_graph(), 19, 4);
  const Results plain = run_case(backend::cpu_device(), c);
  for (uint64_t seed = 0; seed < 16; ++seed) {
    CAPTURE(seed);
    REQUIRE(run_case(*gpu, c, random_passes(seed, c.graph)).is_near(plain));
  }
  const OpCase apart(busy_graph("layer_norm"), 70, 2);
  REQUIRE(run_case(*gpu, apart, {}, 3).is_near(run_case(backend::cpu_device(), apart), 1e-4));
  const OpCase smooth(graph_around("{type: conv, input: i, filters: 3}", backend::Loss::kBinary),
                      19, 4);
  for (const auto& [precision, error] :
       {std::pair{backend::Precision::kBf16, 2e-2}, {backend::Precision::kFp16, 3e-3}}) {
    const Results rounded = run_case(*gpu, smooth, {.precision = precision});
    CHECK(
        rounded.is_near(run_case(backend::cpu_device(), smooth, {.precision = precision}), error));
    CHECK(rounded.d_weights != run_case(*gpu, smooth).d_weights);
  }
}

TEST_CASE("a batch in pieces has the gradient of the whole") {
  for (const size_t examples : {2, 19}) {
    const OpCase c(busy_graph("layer_norm"), examples, 4);
    CHECK(run_case(backend::cpu_device(), c, {}, 4).is_near(run_case(backend::cpu_device(), c)));
  }
}

TEST_CASE("each fusion takes its ops away, but not one that is watched") {
  const graph::Graph graph = busy_graph();
  const Schedule plain = on_cpu(graph);
  CHECK(on_cpu(graph, {.fuses_additions = true}).ops() == plain.ops() - 1);
  CHECK(on_cpu(graph, {.fuses_batch_norms = true}).ops() == plain.ops() - 1);
  CHECK(on_cpu(graph, {.fuses_chains = true}).ops() == plain.ops() - 3);
  const Schedule folded = on_cpu(graph, {.fuses_depthwise = true});
  CHECK(folded.ops() == plain.ops() - 1);
  CHECK(folded.floats(64) < plain.floats(64));
  CHECK(on_cpu(graph, {.fuses_chains = true, .watched = {graph.find_layer("smooth", {})}}).ops() ==
        plain.ops() - 2);
}

TEST_CASE("a chain that is too long for one formula is fused in parts") {
  std::string layers = "- {type: embedding, dim: 3}\n";
  for (int i = 0; i < 40; ++i) layers += i % 2 == 0 ? "- {type: gelu}\n" : "- {type: bias}\n";
  const OpCase c(graph_of(layers + "- {type: dense, units: 1}"), 5, 3);
  CHECK(on_cpu(c.graph, {.fuses_chains = true}).ops() < 20);
  CHECK(run_case(backend::cpu_device(), c, {.fuses_chains = true})
            .is_near(run_case(backend::cpu_device(), c)));
}

TEST_CASE("working in place and recomputing lower the peak") {
  std::string layers = "- {type: embedding, dim: 3}\n";
  for (int i = 0; i < 25; ++i)
    layers += fmt::format("- {{type: dense, units: 64}}\n- {{name: a{}, type: relu}}\n", i);
  const graph::Graph graph = graph_of(layers + "- {type: dense, units: 1}");
  const Schedule in_place = on_cpu(graph, {.works_in_place = true});
  CHECK(in_place.floats(64) < on_cpu(graph).floats(64) * 6 / 10);
  const Schedule chosen = on_cpu(graph, {.works_in_place = true, .recomputes = true});
  CHECK(chosen.floats(64) < in_place.floats(64) / 2);
  CHECK(chosen.ops() < 2 * in_place.ops());
  const Schedule named = on_cpu(
      graph, {.recomputes = true,
              .checkpoint_nodes = {graph.find_layer("a7", {}), graph.find_layer("a15", {})}});
  CHECK(named.kept_names() == std::vector<std::string>{"a7", "a15"});
  CHECK(named.floats(64) < in_place.floats(64) * 6 / 10);
}

TEST_CASE("the arena keeps its span until the scope is dropped") {
  const graph::Graph graph = busy_graph();
  const Schedule schedule = on_cpu(graph);
  graph::Executor executor(schedule, backend::cpu_device());
  executor.begin({.examples = 64}, {.count = 64});
  executor.begin({.examples = 16}, {.count = 16});
  CHECK(executor.floats() == schedule.floats(64));
  executor.drop_scope();
  executor.begin({.examples = 16}, {.count = 16});
  CHECK(executor.floats() == schedule.floats(16));
  CHECK(executor.reserved_floats() == schedule.floats(64));
}

TEST_CASE("layers may come in any order, and mistakes in them are named") {
  const graph::Graph graph = graph_of(
      "[{name: b, type: relu, input: a}, {name: a, type: embedding}, {type: dense, input: b}]");
  CHECK(graph.find_layer("a", {}) < graph.find_layer("b", {}));
  for (const auto& [layers, words] : std::vector<std::pair<std::string, std::string>>{
           {"{name: a, type: relu, input: b}, {name: b, type: add, input: [a, e]}",
            "a cycle, as a reads b reads a"},
           {"{type: add, input: [e, dense_input], name: sum}",
            "'sum' reads e [3 x 4], dense_input [2]: its inputs are 12 and 2 wide"},
           {"{type: matmul, input: [e, e]}", "3 x 4 cannot be multiplied by 3 x 4"},
           {"{type: conv}", "it needs an image"},
           {"{type: reshape, shape: [2, 2, 3]}, {type: conv, size: 3, padding: 0}",
            "larger than the image"},
           {"{type: reshape, shape: [2, 2, 3]}, {type: conv, groups: 2}",
            "do not both divide into 2 groups"},
           {"{type: reshape, shape: [5]}", "holds 5 values, and its input 12"},
           {"{type: slice, first: 2, count: 2}", "end at 4 of 3"},
           {"{type: attention, input: [dense_input, e]}", "the query is 2 wide"},
           {"{name: a, type: dense, units: 2}, {type: dense, units: 2, shares: a}",
            "a.weight as [2 x 2]"},
           {"{type: dense, shares: e}", "of the type embedding"},
           {"{name: a, type: relu}, {type: relu, shares: a}", "has no parameters"},
           {"{name: spare, type: dense}, {type: relu, input: e}",
            "no later layer reads 'spare' [1]"},
           {"{name: spare, type: dense, head: buy}, {type: relu, input: e}",
            "the head 'spare' is unused"},
           {"{name: q, type: dense, input: dense_input, units: 12}, {type: retrieval, input: [q, "
            "e], column: c}",
            "must be the last"},
           {"{type: convolution}", "conv"}}) {
    const std::string text = "[{name: e, type: embedding, dim: 4}, " + layers + ", {type: dense}]";
    CHECK(has(error_of([&] { graph_of(text); }), words));
  }
}

}  // namespace flotilla::testing
