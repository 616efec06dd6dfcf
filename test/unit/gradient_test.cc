// Every op's gradient against central differences.
#include <set>

#include "graph/executor.h"
#include "op_cases.h"

namespace flotilla::testing {
namespace {

using backend::Loss;

class Checker {
 public:
  Checker(const std::string& layer, Loss loss)
      : case_(layer, loss, 5, 3), executor_(case_.graph, backend::cpu_device()) {}

  void check() {
    std::vector<float> d_weights(case_.weights.size());
    std::vector<float> d_rows(case_.rows.size());
    executor_.train(feed(d_weights.data(), d_rows.data()));
    compare(case_.weights, d_weights);
    compare(case_.rows, d_rows);
  }

 private:
  graph::Feed feed(float* d_weights, float* d_rows) {
    return {case_.examples,
            case_.dense.data(),
            {.places = case_.places.data(),
             .items = case_.items.data(),
             .item_count = case_.items.size()},
            case_.labels.data(),
            case_.weights.data(),
            case_.rows.data(),
            d_weights,
            d_rows,
            &loss_,
            case_.example_weights.data()};
  }

  double slope(float& value, float step) {
    const float kept = value;
    std::array<double, 2> losses{};
    std::vector<float> scores(4 * case_.examples);
    for (size_t side = 0; side < 2; ++side) {
      value = side == 0 ? kept - step : kept + step;
      executor_.predict(feed(nullptr, nullptr), scores.data());
      losses[side] = loss_;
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

  OpCase case_;
  graph::Executor executor_;
  double loss_ = 0;
};

}  // namespace

TEST_CASE("every op passes finite differences under every loss") {
  std::set<std::string> covered;
  for (const std::string& layer : kOpCases) {
    CAPTURE(layer);
    covered.insert(type_of(layer));
    for (const Loss loss : {Loss::kBinary, Loss::kMulticlass, Loss::kRegression})
      Checker(layer, loss).check();
  }
  CHECK(covered.size() == graph::op_types().size());
}

}  // namespace flotilla::testing
