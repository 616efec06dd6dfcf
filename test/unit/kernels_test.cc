// The Highway kernels against scalar loops, on every instruction set that this processor has.
#include <hwy/targets.h>

#include <limits>
#include <numeric>

#include "backend/device.h"
#include "graph/expression.h"
#include "optim/optimizer.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using backend::Activation;
using optim::Rule;

template <class Check>
void on_every_target(const Check& check) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    CAPTURE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const size_t width : {1, 3, 4, 16, 17, 45}) check(backend::cpu_device(), width);
  }
  hwy::SetSupportedTargetsForTest(0);
}

struct ScalarWeight {
  void step(const optim::Optimizer& o, double g, int t) {
    if (o.rule == Rule::kSgd) w -= o.learning_rate * g;
    if (o.rule == Rule::kMomentum) {
      first = o.momentum.value_or(0.9) * first + g;
      w -= o.learning_rate * (o.nesterov ? g + o.momentum.value_or(0.9) * first : first);
    }
    if (o.rule == Rule::kAdagrad) {
      first += g * g;
      w -= o.learning_rate * g / (std::sqrt(first) + o.epsilon.value_or(1e-6));
    }
    if (o.rule == Rule::kAdam) {
      first = o.beta1 * first + (1 - o.beta1) * g;
      second = o.beta2 * second + (1 - o.beta2) * g * g;
      w -= o.learning_rate * first / (1 - std::pow(o.beta1, t)) /
           (std::sqrt(second / (1 - std::pow(o.beta2, t))) + o.epsilon.value_or(1e-8));
    }
  }
  double w = 0;
  double first = 0;
  double second = 0;
};

const std::vector<optim::Optimizer> kOptimizers{
    {.rule = Rule::kSgd, .learning_rate = 0.1},
    {.rule = Rule::kMomentum, .learning_rate = 0.1, .momentum = 0.7},
    {.rule = Rule::kMomentum, .learning_rate = 0.1, .nesterov = true},
    {.rule = Rule::kAdagrad, .learning_rate = 0.1},
    {.rule = Rule::kAdagrad, .learning_rate = 0.1, .epsilon = 0.5},
    {.rule = Rule::kAdam, .learning_rate = 0.1},
    {.rule = Rule::kAdam, .learning_rate = 0.1, .beta1 = 0.5, .beta2 = 0.6, .epsilon = 0.25},
};

}  // namespace

TEST_CASE("optimizers follow their formulas") {
  on_every_target([](const backend::HostDevice& device, size_t width) {
    for (const optim::Optimizer& optimizer : kOptimizers) {
      std::vector<float> row(3 * width);
      std::vector<ScalarWeight> expected(width);
      for (int t = 1; t <= 5; ++t) {
        const std::vector<float> sums = random_floats(t, width);
        const backend::RowPair pair{row.data(), sums.data()};
        device.update_rows(optimizer.update(t, 4), {0, width, width}, {&pair, 1});
        for (size_t i = 0; i < width; ++i) expected[i].step(optimizer, sums[i] / 4.0, t);
      }
      for (size_t i = 0; i < width; ++i) REQUIRE(near(row[i], expected[i].w));
    }
  });
}

TEST_CASE("an update treats its tail as it treats its body") {
  on_every_target([](const backend::HostDevice& device, size_t width) {
    for (size_t rule = 0; rule <= static_cast<size_t>(Rule::kLamb); ++rule) {
      const optim::Optimizer optimizer{
          .rule = static_cast<Rule>(rule), .lr_power = -0.3, .l1 = 0.01};
      std::vector<float> row(3 * width, 0.3F);
      const std::vector<float> gradient(width, 0.7F);
      const backend::RowPair pair{row.data(), gradient.data()};
      device.update_rows(optimizer.update(3, 7), {0, width, width}, {&pair, 1});
      REQUIRE(row[0] == row[width - 1]);
    }
  });
}

TEST_CASE("activations match their definitions") {
  on_every_target([](const backend::HostDevice& device, size_t width) {
    const std::vector<float> x = random_floats(1, 2 * width);
    const std::vector<float> bias = random_floats(2, width);
    for (const Activation kind : {Activation::kRelu, Activation::kSigmoid, Activation::kTanh}) {
      std::vector<float> y = x;
      device.activate(kind, bias.data(), {y.data(), 2, width});
      for (size_t i = 0; i < y.size(); ++i) {
        const double z = x[i] + bias[i % width];
        const double smooth = kind == Activation::kTanh ? std::tanh(z) : 1 / (1 + std::exp(-z));
        REQUIRE(near(y[i], kind == Activation::kRelu ? std::max(z, 0.0) : smooth));
      }
    }
  });
}

TEST_CASE("pair products are the sum over all pairs of fields") {
  on_every_target([](const backend::HostDevice& device, size_t dim) {
    constexpr size_t kFields = 4;
    const std::vector<float> x = random_floats(3, kFields * dim);
    double expected = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      for (size_t j = i + dim; j < x.size(); j += dim) expected += x[i] * x[j];
    }
    float actual = 0;
    device.pair_products({x.data(), 1, x.size()}, dim, {&actual, 1, 1});
    REQUIRE(near(actual, expected));
  });
}

TEST_CASE("a product that skips zeros is the plain product") {
  const auto [rows, inner] =
      GENERATE(Catch::Generators::table<size_t, size_t>({{1, 1}, {7, 133}, {515, 3}, {5, 520}}));
  const int form = GENERATE(range(0, 8));
  const bool turns_a = (form & 1) != 0;
  const bool turns_b = (form & 2) != 0;
  const bool accumulates = (form & 4) != 0;
  on_every_target([&, m = rows, k = inner](const backend::HostDevice& device, size_t width) {
    const size_t n = 28 + 4 * width - width % 2 * (width / 16);
    std::vector<float> a = random_floats(1, m * k);
    for (float& value : a) value = std::max(value, 0.0F);
    const std::vector<float> b = random_floats(2, k * n);
    const std::vector<float> before = random_floats(3, m * (n + 1));
    std::vector<float> out = before;
    device.product({turns_a ? ConstMatrix{a.data(), k, m} : ConstMatrix{a.data(), m, k},
                    turns_a,
                    turns_b ? ConstMatrix{b.data(), n, k} : ConstMatrix{b.data(), k, n},
                    turns_b,
                    {out.data(), m, n, n + 1},
                    accumulates,
                    true});
    for (size_t at = 0; at < out.size(); ++at) {
      const size_t r = at / (n + 1);
      const size_t c = at % (n + 1);
      double expected = accumulates || c == n ? before[at] : 0;
      for (size_t i = 0; i < k && c < n; ++i) {
        expected += a[turns_a ? i * m + r : r * k + i] * b[turns_b ? c * k + i : i * n + c];
      }
      if (std::abs(out[at] - expected) > 1e-4) FAIL(r << ", " << c << " of " << n);
    }
  });
}

TEST_CASE("a NaN or an infinity is found wherever it is") {
  on_every_target([](const backend::HostDevice& device, size_t width) {
    using Limits = std::numeric_limits<float>;
    REQUIRE(device.all_finite(std::vector<float>(width, Limits::max())));
    for (size_t i = 0; i < width; ++i) {
      std::vector<float> values(width);
      values[i] = i % 2 == 0 ? Limits::quiet_NaN() : -Limits::infinity();
      REQUIRE(!device.all_finite(values));
    }
  });
}

TEST_CASE("first values have the bits of the scalar formula") {
  on_every_target([](const backend::HostDevice& device, size_t width) {
    using Type = Initializer::Type;
    for (const Type type : {Type::kUniform, Type::kNormal, Type::kConstant}) {
      const Initializer initializer{type, 0.37};
      std::vector<float> values(width);
      device.initialize(initializer, 5, 77, values);
      for (size_t i = 0; i < width; ++i) CHECK(values[i] == initializer.value(5, 77, i));
    }
  });
}

TEST_CASE("a formula matches a loop, whatever its period and its gaps") {
  using graph::Expression;
  const Expression x = Expression::matrix(0) * Expression::vector(1);
  const backend::Formula formula = graph::compile(
      {{gate(x, tanh(x)) + log(1 + exp(x)) / sqrt(2 + sigmoid(x))}, {relu(x), true}});
  on_every_target([&](const backend::Device& device, size_t width) {
    for (const auto& [period, periods, gap] :
         {std::array<size_t, 3>{width, 70, 0}, {width, 7, 3}, {13 * width, 2, 1}}) {
      const size_t columns = period * periods;
      const std::vector<float> in = random_floats(1, 3 * (columns + gap)),
                               factors = random_floats(2, period);
      std::vector<float> out(3 * columns, 1), sums(period, NAN), expected(period);
      device.evaluate(formula, {3,
                                columns,
                                period,
                                {{{in.data(), columns + gap}, {factors.data()}}},
                                {{{out.data(), columns, true}, {sums.data()}}}});
      size_t wrong = 0;
      for (size_t i = 0; i < out.size(); ++i) {
        const float own = in[i + i / columns * gap] * factors[i % period];
        expected[i % period] += std::max(own, 0.0F);
        wrong +=
            near(out[i], 1 + std::max(std::tanh(own), 0.0F) +
                             std::log1p(std::exp(own)) / std::sqrt(2 + 1 / (1 + std::exp(-own))))
                ? 0
                : 1;
      }
      for (size_t i = 0; i < period; ++i) wrong += near(sums[i], expected[i]) ? 0 : 1;
      REQUIRE(wrong == 0);
    }
  });
}

TEST_CASE("a batch of small products matches one product at a time") {
  on_every_target([](const backend::Device& device, size_t n) {
    for (unsigned flags = 0; flags < 8; ++flags) {
      constexpr size_t kRows = 6;
      constexpr size_t kInner = 5;
      const std::vector<float> a = random_floats(1, 2 * kRows * kInner),
                               b = random_floats(2, 2 * kInner * n);
      std::vector<float> together = random_floats(3, 2 * kRows * n), alone = together;
      const auto product = [&](size_t number, std::vector<float>& out) {
        const bool turns_a = (flags & 1) != 0, turns_b = (flags & 2) != 0;
        return backend::Product{
            {&a[number * kRows * kInner], turns_a ? kInner : kRows, turns_a ? kRows : kInner},
            turns_a,
            {&b[number * kInner * n], turns_b ? n : kInner, turns_b ? kInner : n},
            turns_b,
            {&out[number * kRows * n], kRows, n},
            (flags & 4) != 0};
      };
      device.products(product(0, together), 2);
      for (size_t number = 0; number < 2; ++number) device.product(product(number, alone));
      REQUIRE(std::ranges::equal(together, alone,
                                 [](float one, float other) { return near(one, other); }));
    }
  });
}

TEST_CASE("the factors of a product are rounded to the nearest value of 16 bits") {
  using enum backend::Precision;
  on_every_target([](const backend::Device& device, size_t width) {
    for (const auto& [precision, value, expected] : {std::tuple{kBf16, 1 + 0x1p-8F, 1.0F},
                                                     {kBf16, 1 + 0x3p-8F, 1 + 0x1p-6F},
                                                     {kBf16, -1 - 0x3p-9F, -1 - 0x1p-7F},
                                                     {kFp16, 1 + 0x1p-11F, 1.0F},
                                                     {kFp16, -1 - 0x3p-11F, -1 - 0x1p-9F},
                                                     {kFp16, 65519.0F, 65504.0F},
                                                     {kFp16, 65520.0F, INFINITY},
                                                     {kFp16, 0x3p-26F, 0x1p-24F},
                                                     {kFp16, 0x1p-25F, 0.0F}}) {
      std::vector<float> values(2 * (width + 1));
      std::vector<float> out(values.size());
      std::fill_n(values.begin(), width + 1, value);
      const std::array<float, 4> first_row{1, 0, 1, 0};
      device.product({.a = {first_row.data(), 2, 2},
                      .b = {values.data(), 2, width + 1},
                      .out = {out.data(), 2, width + 1},
                      .precision = precision});
      REQUIRE(out == std::vector(out.size(), expected));
    }
  });
}

TEST_CASE("products in bf16 are exact for small whole numbers") {
  for (const auto& [m, n, k] :
       {std::array<size_t, 3>{2, 32, 2}, {37, 429, 81}, {515, 45, 563}, {19, 225, 160}}) {
    for (unsigned flags = 0; flags < 8; ++flags) {
      CAPTURE(m, n, k, flags);
      std::vector<float> a = random_floats(1, m * k), b = random_floats(2, k * n),
                         out = random_floats(3, m * (n + 1));
      for (std::vector<float>* values : {&a, &b, &out}) {
        for (float& value : *values) value = std::round(value * 9);
      }
      std::vector<float> expected = out;
      const bool turns_a = (flags & 1) != 0, turns_b = (flags & 2) != 0;
      backend::Product p{{a.data(), turns_a ? k : m, turns_a ? m : k},
                         turns_a,
                         {b.data(), turns_b ? n : k, turns_b ? k : n},
                         turns_b,
                         {expected.data(), m, n, n + 1},
                         (flags & 4) != 0};
      backend::cpu_device().product(p);
      p.out.data = out.data();
      p.precision = backend::Precision::kBf16;
      backend::cpu_device().product(p);
      REQUIRE((out == expected));
    }
  }
}

TEST_CASE("the largest values are those of a stable sort") {
  std::vector<float> values = random_floats(1, 5000);
  for (float& value : values) value = std::round(value * 300);
  std::vector<uint32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t i) { return std::abs(values[i]); });
  for (const size_t count : {1, 40, 5000}) {
    std::vector<float> left = values, companions(values.size(), 1);
    std::vector<backend::Entry> taken(count);
    backend::cpu_device().take_largest(left, companions.data(), taken);
    for (const backend::Entry entry : taken) left[entry.index] += entry.value;
    CHECK(left == values);
    CHECK(std::cmp_equal(std::ranges::count(companions, 0), count));
    CHECK(std::all_of(order.data(), order.data() + count,
                      [&](uint32_t i) { return companions[i] == 0; }));
  }
}

}  // namespace flotilla::testing
