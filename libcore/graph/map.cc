#include "graph/map.h"

#include <algorithm>

#include "graph/onnx.h"

namespace flotilla::graph {
namespace {

using backend::Formula;
using backend::Operands;

// The sources are its inputs, its parameters, its output and that one's gradient.
class MapOp final : public Op {
 public:
  MapOp(Map map, Formula evaluating, Formula training, Formula backward)
      : map_(std::move(map)),
        forward_{std::move(evaluating), std::move(training)},
        backward_(std::move(backward)) {}

  Traits traits() const override {
    const uint32_t read = matrices_read(backward_);
    return {.kept_inputs = read,
            .keeps_output = (read >> variables() & 1) != 0,
            .works_in_place = true,
            .draws = forward_[1].draws};
  }

  void forward(const Frame& frame) const override {
    Operands o = operands(frame);
    o.targets[0] = {frame.output.data, frame.output.stride};
    frame.device.evaluate(forward_[frame.trains ? 1 : 0], o);
  }

  void backward(const Frame& frame) const override {
    Operands o = operands(frame);
    o.sources[variables()] = {frame.output.data, frame.output.stride};
    o.sources[variables() + 1] = {frame.d_output.data, frame.d_output.stride};
    for (size_t i = 0; i < map_.inputs; ++i) {
      if (Gradient* dx = frame.d_inputs[i])
        o.targets[i] = {dx->matrix.data, dx->matrix.stride, dx->adds()};
    }
    for (size_t i = 0; i < map_.parameters; ++i) o.targets[map_.inputs + i] = {frame.d_weights[i]};
    frame.device.evaluate(backward_, o);
  }

  std::string to_onnx(const Translation& t) const override {
    std::vector<Onnx::Name> sources = t.inputs;
    sources.insert(sources.end(), t.weights.begin(), t.weights.end());
    return t.onnx.evaluate(forward_[0], sources, map_.period, t.width);
  }

  Descent descent() const override { return {Descent::Kind::kSame}; }
  const Map* map() const override { return &map_; }

 private:
  size_t variables() const { return map_.inputs + map_.parameters; }

  Operands operands(const Frame& frame) const {
    Operands o{.rows = frame.output.rows,
               .columns = frame.output.columns,
               .period = map_.period,
               .keys = frame.feed.keys};
    for (size_t i = 0; i < map_.inputs; ++i)
      o.sources[i] = {frame.inputs[i].data, frame.inputs[i].stride};
    for (size_t i = 0; i < map_.parameters; ++i) o.sources[map_.inputs + i] = {frame.weights[i]};
    return o;
  }

  const Map map_;
  const std::array<Formula, 2> forward_;
  const Formula backward_;
};

}  // namespace

std::optional<Map> compose(const Map& first, const Map& second, const std::vector<bool>& feeds) {
  if (first.parameters > 0 && second.parameters > 0 && first.period != second.period)
    return std::nullopt;
  const auto function = [=](const Map::Arguments& all) {
    const Expression middle = first.function(
        {all.inputs.first(first.inputs), all.parameters.first(first.parameters), all.trains});
    std::vector<Expression> inputs(feeds.size(), middle);
    for (size_t i = 0, other = first.inputs; i < feeds.size(); ++i) {
      if (!feeds[i]) inputs[i] = all.inputs[other++];
    }
    return second.function({inputs, all.parameters.subspan(first.parameters), all.trains});
  };
  return Map{
      .function = function,
      .inputs = first.inputs + static_cast<size_t>(std::count(feeds.begin(), feeds.end(), false)),
      .parameters = first.parameters + second.parameters,
      .period = std::max(first.period, second.period)};
}

std::shared_ptr<const Op> make_map_op(Map map) {
  const size_t count = map.inputs + map.parameters;
  if (count + 2 > backend::kMostOperands) return nullptr;
  std::vector<Expression> variables;
  variables.reserve(count);
  for (size_t i = 0; i < count; ++i)
    variables.push_back(i < map.inputs ? Expression::matrix(i) : Expression::vector(i));
  const auto result = [&](bool trains) {
    return map.function(
        {std::span(variables).first(map.inputs), std::span(variables).subspan(map.inputs), trains});
  };
  const Expression y = result(true);
  std::vector<Result> back;
  for (const Expression& gradient : gradients(y, Expression::matrix(count + 1), variables))
    back.push_back({gradient, back.size() >= map.inputs});
  auto evaluating = try_compile({{result(false)}});
  auto training = try_compile({{y}});
  auto backward = try_compile(back, Known{y, count});
  if (!evaluating || !training || !backward) return nullptr;
  return std::make_shared<MapOp>(std::move(map), std::move(*evaluating), std::move(*training),
                                 std::move(*backward));
}

}  // namespace flotilla::graph
