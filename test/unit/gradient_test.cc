// Every op's gradient against central differences.
#include <set>

#include "graph/layer.h"
#include "op_cases.h"

namespace flotilla::testing {
namespace {

using backend::Loss;

class Checker {
 public:
  Checker(const std::string& layers, Loss loss)
      : case_(graph_around(layers, loss), 5, 3),
        schedule_(case_.graph, {}, backend::cpu_device()),
        executor_(schedule_, backend::cpu_device()) {}

  // Statistics have no true gradient, and the row of zeros is no parameter.
  void check() {
    const Results results = run_case(backend::cpu_device(), case_);
    const Layout& layout = case_.graph.layout();
    size_t rows_start = layout.widest_row();
    for (const Parameter& p : layout.parameters) {
      CAPTURE(p.name);
      for (size_t i = 0; i < p.size() && !p.sparse && !p.statistic; i += 1 + p.size() / 64)
        compare(case_.weights[p.offset + i], results.d_weights[p.offset + i]);
    }
    for (const TableLayout& table : layout.tables) {
      for (size_t i = 0; i < 3 * table.width; ++i) {
        const Parameter& last = layout.parameters[table.parameters.back()];
        if (!last.statistic || i % table.width < last.offset)
          compare(case_.rows[rows_start + i], results.d_rows[rows_start + i]);
      }
      rows_start += 3 * table.width;
    }
    CHECK(moving_ > compared_ / 4);
  }

 private:
  double loss() {
    double sum = 0;
    std::vector<float> d_weights(case_.weights.size());
    std::vector<float> d_rows(case_.rows.size());
    executor_.run({case_.examples,
                   case_.dense.data(),
                   {.places = case_.places.data(),
                    .items = case_.items.data(),
                    .item_count = case_.items.size()},
                   case_.labels.data(),
                   case_.weights.data(),
                   case_.rows.data(),
                   d_weights.data(),
                   d_rows.data(),
                   &sum,
                   case_.example_weights.data(),
                   case_.keys.data()});
    return sum;
  }

  double slope(float& value, float step) {
    const float kept = std::exchange(value, value - step);
    const double below = loss();
    value = kept + step;
    const double above = loss();
    value = kept;
    return (above - below) / (2 * step);
  }

  // A wide step beats the rounding of floats, and a narrow one stays clear of kinks.
  void compare(float& value, float gradient) {
    REQUIRE((near(gradient, slope(value, 0x1p-6F), 1e-3) ||
             near(gradient, slope(value, 0x1p-9F), 3e-3) ||
             near(gradient, slope(value, 0x1p-12F), 2e-2)));
    moving_ += std::abs(gradient) > 0.01 ? 1 : 0;
    ++compared_;
  }

  OpCase case_;
  const graph::Schedule schedule_;
  graph::Executor executor_;
  size_t compared_ = 0;
  size_t moving_ = 0;
};

}  // namespace

TEST_CASE("every op passes finite differences, and so does every loss") {
  std::set<std::string> covered;
  for (size_t number = 0; number < kOpCases.size(); ++number) {
    CAPTURE(kOpCases[number]);
    covered.insert(type_of(kOpCases[number]));
    Checker(kOpCases[number], static_cast<Loss>(number % 3)).check();
  }
  CHECK(covered.size() == graph::layer_types().size());
}

}  // namespace flotilla::testing
