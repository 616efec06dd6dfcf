// The CUDA back end against the CPU, on whichever plug-in loads: the stand-in's, or a real GPU's.
#include "backend/gpu.h"

#include <limits>
#include <map>

#include "backend/array.h"
#include "graph/executor.h"
#include "op_cases.h"
#include "ps/key_plan.h"
#include "small_model.h"

namespace flotilla::testing {
namespace {

using backend::Array;
using backend::Device;
using backend::Loss;
using optim::Rule;
using Floats = std::vector<float>;

Floats multiply(const Device& device, std::array<size_t, 3> sizes, unsigned flags) {
  const auto [m, n, k] = sizes;
  const bool transpose_a = (flags & 1) != 0, transpose_b = (flags & 2) != 0;
  const Array a = put(device, random_floats(1, m * k + 1)),
              b = put(device, random_floats(2, k * n)), out = put(device, random_floats(3, m * n));
  device.product({{a.data() + 1, transpose_a ? k : m, transpose_a ? m : k},
                  transpose_a,
                  {b.data(), transpose_b ? n : k, transpose_b ? k : n},
                  transpose_b,
                  {out.data(), m, n},
                  (flags & 4) != 0});
  return get(device, out);
}

// The weights of the GPU's rows, by id.
std::map<uint64_t, Floats> rows_of(const Device& gpu, backend::GpuTables& tables) {
  std::map<uint64_t, Floats> rows;
  tables.get_all(
      gpu, 0, kRowWidth, [&](std::span<const uint64_t> ids, std::span<const float> weights) {
        for (size_t i = 0; i < ids.size(); ++i) {
          rows[ids[i]].assign(&weights[i * kRowWidth], &weights[i * kRowWidth] + kRowWidth);
        }
      });
  return rows;
}

const std::vector<optim::Optimizer> kRules{
    {.rule = Rule::kSgd, .learning_rate = 0.1},
    {.rule = Rule::kMomentum, .learning_rate = 0.1, .nesterov = true},
    {.rule = Rule::kAdagrad, .learning_rate = 0.1, .epsilon = 0.01},
    {.rule = Rule::kAdagrad, .learning_rate = 0.1, .epsilon = 0.01, .row_wise = true},
    {.rule = Rule::kRmsProp,
     .learning_rate = 0.01,
     .momentum = 0.5,
     .epsilon = 0.01,
     .centered = true},
    {.rule = Rule::kLamb, .learning_rate = 0.1, .epsilon = 0.01, .l2 = 0.1, .clip_value = 0.3},
    {.rule = Rule::kAdam, .learning_rate = 0.1, .epsilon = 0.01}};

}  // namespace

TEST_CASE("every op and loss matches the CPU, and repeats its bits", "[gpu]") {
  const auto gpu = open_gpu();
  if (!gpu) return;
  size_t turn = 0;
  for (const std::string& layer : kOpCases) {
    // With few rows, each has runs of many tiles.
    for (const auto& [examples, rows] : {std::pair{1, 1}, {33, 1}, {257, 3}, {1001, 40}}) {
      if (examples > 33 && !layer.starts_with("{type: embedding") && layer != kOpCases[4] &&
          type_of(layer) != "fm")
        continue;
      const auto loss = static_cast<Loss>(turn++ % 3);
      CAPTURE(layer, examples, loss);
      const OpCase c(graph_around(layer, loss), static_cast<size_t>(examples),
                     static_cast<size_t>(rows));
      const Results actual = run_case(*gpu, c);
      REQUIRE(actual.is_near(run_case(backend::cpu_device(), c)));
      if (examples != 33 && examples != 257) continue;
      const Results again = run_case(*gpu, c);
      REQUIRE((again.d_weights == actual.d_weights && again.d_rows == actual.d_rows));
    }
  }
}

TEST_CASE("products of awkward shapes match the CPU", "[gpu]") {
  const auto gpu = open_gpu();
  if (!gpu) return;
  for (const auto& sizes : std::vector<std::array<size_t, 3>>{
           {1, 1, 1}, {37, 5, 429}, {5, 64, 1}, {16, 24, 8}, {301, 77, 37}}) {
    for (unsigned flags = 0; flags < 8; ++flags) {
      CAPTURE(sizes, flags);
      REQUIRE(
          all_near(multiply(*gpu, sizes, flags), multiply(backend::cpu_device(), sizes, flags)));
    }
  }
  const Floats exact = multiply(*gpu, {256, 128, 64}, 2);
  const Floats rounded = multiply(*open_gpu(true), {256, 128, 64}, 2);
  CHECK(all_near(rounded, exact, 2e-3));
  CHECK(rounded != exact);
}

TEST_CASE("dense updates match the CPU, and a veto holds them back", "[gpu]") {
  const auto gpu = open_gpu();
  if (!gpu) return;
  constexpr size_t kSize = 5003;
  const auto train = [](const Device& device, const optim::Optimizer& optimizer) {
    const Array data = put(device, Floats(4 * kSize, 0.5F));
    const backend::Planes planes{data.data(), data.data() + kSize, kSize};
    const Array<uint32_t> veto(device, 1, "a test");
    for (uint64_t step = 1; step <= 5; ++step) {
      Floats values = random_floats(step, kSize);
      if (step == 4) values.back() = std::numeric_limits<float>::infinity();
      const Array gradient = put(device, values);
      const Array update = put(device, std::vector{optimizer.update(step, 3)});
      device.check_finite({gradient.data(), kSize}, veto.data());
      const backend::DenseUpdate all{update.data(), veto.data(), gradient.data(),
                                     planes,        planes,      kSize};
      device.update({&all, 1});
      REQUIRE(get(device, veto)[0] == (step >= 4 ? 1 : 0));
    }
    return get(device, data);
  };
  for (const optim::Optimizer& optimizer : kRules) {
    REQUIRE(all_near(train(*gpu, optimizer), train(backend::cpu_device(), optimizer)));
  }
}

TEST_CASE("tables on the GPU grow, learn and move as a store does", "[gpu]") {
  const auto gpu = open_gpu();
  if (!gpu) return;
  constexpr size_t kCells = 701;
  Layout layout = small_layout(1);
  layout.parameters[1].initializer.type = Initializer::Type::kNormal;
  const cluster::ShardMap shards = cluster::ShardMap::even(1);
  for (const optim::Optimizer& optimizer : kRules) {
    const auto store = small_store(layout, optimizer, {.seed = 9});
    const auto make = [&] {
      return backend::load_cuda_plugin().make_tables(
          *gpu, layout, {optimizer.row_state_size(kRowWidth - 1), optimizer.row_state_size(1), 0},
          9);
    };
    const auto tables = make();
    for (uint64_t step = 1; step <= 6; ++step) {
      std::vector<uint64_t> ids{0, 1, UINT64_MAX, uint64_t{1} << 63};
      while (ids.size() < kCells) ids.push_back(draw(step, ids.size()) % (600 * step));
      std::vector<uint8_t> present(kCells, 1);
      present[5] = 0;

      // Each row's gradient is its own weights, so that reading them is checked too.
      ps::KeyPlan keys(layout, shards);
      keys.build(kCells, ids.data(), present.data());
      Floats read(keys.row_floats());
      float dense = 0;
      store->read_rows(keys.keys(0), table::Store::Unknown::kCreate, read.data());
      const table::LaneGradient gradient{0, keys.keys(0), read.data(), &dense};
      store->stage({&gradient, 1});
      store->commit(2);

      const Array given = put(*gpu, ids);
      const Array flags = put(*gpu, present);
      const Array<uint32_t> words(*gpu, 3 * kCells + 1, "a test");
      const Array<backend::GpuTables::Found> found(*gpu, kCells, "a test");
      const Array<float> rows(*gpu, (kCells + 1) * kRowWidth, "a test");
      const Array updates = put(*gpu, std::vector(3, optimizer.update(step, 2)));
      const backend::GpuTables::Batch batch{
          kCells,
          given.data(),
          flags.data(),
          words.data(),
          {words.data(), words.data() + kCells, words.data() + 2 * kCells},
          found.data()};
      tables->make_room(*gpu, kCells, {});
      tables->find(*gpu, batch, true);
      tables->read(*gpu, batch, rows.data());
      tables->update(*gpu, batch, rows.data(), updates.data(), words.data() + 3 * kCells);
      REQUIRE(get(*gpu, words)[5] == 0);
    }
    const std::map<uint64_t, Floats> rows = rows_of(*gpu, *tables);
    REQUIRE(rows.size() == store->row_count());
    std::vector<uint64_t> ids;
    Floats weights;
    for (const auto& [id, row] : rows) {
      REQUIRE(all_near(row, {row_of(*store, 0, id), row_of(*store, 0, id) + kRowWidth}));
      ids.push_back(id);
      weights.insert(weights.end(), row.begin(), row.end());
    }
    const auto copy = make();
    copy->put(*gpu, 0, ids, weights);
    REQUIRE(rows_of(*gpu, *copy) == rows);
  }
}

}  // namespace flotilla::testing
