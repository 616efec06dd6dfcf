// Every op's gradient against central differences.
#include <set>

#include "config/yaml.h"
#include "graph/executor.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using backend::Loss;

constexpr size_t kExamples = 5;
constexpr size_t kRowsPerTable = 3;

// Each case sits between layers that have parameters, so its inputs' gradients are checked too.
// "e" has two readers, which must both add to its gradient.
const std::string kBefore =
    "- {name: e, type: embedding, dim: 5}\n"
    "- {name: d, type: dense, input: dense_input, units: 15}\n";
const std::vector<std::string> kCases{
    "{type: embedding, dim: 17, columns: [a, c]}",
    "{type: embedding, dim: 2, combine: sum}",
    "{type: dense, input: e, units: 7}",
    "{type: dense, input: e, units: 7, activation: relu}",
    "{type: dense, input: e, units: 7, activation: sigmoid, bias: false}",
    "{type: dense, input: d, units: 19, activation: tanh}",
    "{type: fm, input: e}",
    "{type: fm, input: e, per_dimension: true}",
    "{type: concat, input: [e, dense_input, d, e]}",
    "{type: add, input: [e, d, e]}",
    "{type: multiply, input: [e, d]}",
    "{type: multiply, input: [d, d]}",
    "{type: bias, input: d}",
};

class Checker {
 public:
  Checker(const std::string& layer, Loss loss, size_t outputs)
      : graph_(config::parse_yaml(fmt::format("{}- {}\n- {{type: concat, input: [{}3, e, d]}}\n"
                                              "- {{type: dense, units: {}}}",
                                              kBefore, layer, type_of(layer), outputs),
                                  "test"),
               {2, {"a", "b", "c"}, {"shared", "shared", "c"}, loss, outputs}),
        executor_(graph_, backend::cpu_device()),
        weights_(random_floats(1, graph_.layout().dense_size)),
        places_(kExamples * 3) {
    size_t start = 0;
    for (const TableLayout& table : graph_.layout().tables) {
      for (size_t cell = 0; cell < places_.size(); ++cell) {
        if (std::count(table.columns.begin(), table.columns.end(), cell % 3) == 0) continue;
        places_[cell] = static_cast<uint32_t>(start + draw(7, cell) % kRowsPerTable * table.width);
      }
      start += kRowsPerTable * table.width;
    }
    rows_ = random_floats(2, start);
    for (float& weight : weights_) weight /= 2;
  }

  static std::string type_of(const std::string& layer) {
    return config::parse_yaml(layer, "test")["type"].text;
  }

  void check() {
    std::vector<float> d_weights(weights_.size());
    std::vector<float> d_rows(rows_.size());
    executor_.train(feed(d_weights.data(), d_rows.data()));
    compare(weights_, d_weights);
    compare(rows_, d_rows);
  }

 private:
  graph::Feed feed(float* d_weights, float* d_rows) const {
    return {kExamples,       dense_.data(), places_.data(), labels_.data(),
            weights_.data(), rows_.data(),  d_weights,      d_rows};
  }

  double slope(float& value, float step) {
    const float kept = value;
    std::array<double, 2> losses{};
    for (size_t side = 0; side < 2; ++side) {
      value = side == 0 ? kept - step : kept + step;
      executor_.evaluate(feed(nullptr, nullptr), losses[side]);
    }
    value = kept;
    return (losses[1] - losses[0]) / (2 * step);
  }

  // A wide step beats the rounding of floats, and a narrow one stays clear of ReLU's kink.
  void compare(std::vector<float>& values, const std::vector<float>& gradient) {
    size_t moving = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      REQUIRE((near(gradient[i], slope(values[i], 0x1p-6F), 1e-3) ||
               near(gradient[i], slope(values[i], 0x1p-10F), 3e-3)));
      moving += std::abs(gradient[i]) > 0.01 ? 1 : 0;
    }
    CHECK(moving > values.size() / 4);
  }

  graph::Graph graph_;
  graph::Executor executor_;
  std::vector<float> weights_;
  std::vector<float> rows_;
  std::vector<uint32_t> places_;
  std::vector<float> dense_ = random_floats(3, kExamples * 2);
  std::vector<float> labels_{0, 1, 1, 0, 1};
};

}  // namespace

TEST_CASE("every op passes finite differences under every loss") {
  std::set<std::string> covered;
  for (const std::string& layer : kCases) {
    CAPTURE(layer);
    covered.insert(Checker::type_of(layer));
    Checker(layer, Loss::kBinary, 1).check();
    Checker(layer, Loss::kMulticlass, 3).check();
    Checker(layer, Loss::kRegression, 1).check();
  }
  CHECK(covered.size() == graph::op_types().size());
}

}  // namespace flotilla::testing
