// Deep gradient compression. A lane's copy of a large parameter holds what it has not yet sent, and
// that copy's state is the lane's velocity. The replica applies what is sent by plain SGD.
#include <algorithm>
#include <cmath>

#include "backend/kernel.h"
#include "graph/expression.h"
#include "train/lane_state.h"

namespace flotilla::train {
namespace {

using graph::Expression;

// The sources of a tensor's formulas.
enum CompressorSource : size_t {
  kOwnGradient,
  kResidual,
  kVelocity,
  kCommonWeights,
  kGradientSquares
};

Expression at_most(const Expression& x, float limit) {
  return gate(x - limit, limit) + gate(1 - gate(x - limit, 1), x);
}

// Clips and regularises a lane's gradient, which the scalar makes a mean, and adds it in.
backend::Formula accumulation(const optim::Optimizer& rule, size_t lanes) {
  const auto narrow = [](double number) { return static_cast<float>(number); };
  const Expression w = Expression::matrix(kCommonWeights);
  Expression g = Expression::matrix(kOwnGradient) * Expression::scalar();
  if (rule.clips_own_norm()) {
    const float most = narrow(rule.clip_norm.value_or(0) / std::sqrt(static_cast<double>(lanes)));
    g = g * (most / (most + relu(sqrt(Expression::vector(kGradientSquares)) * Expression::scalar() -
                                 most)));
  }
  if (const float most = narrow(rule.clip_value.value_or(0)); most > 0)
    g = 0 - at_most(0 - at_most(g, most), most);
  if (rule.l2) g = g + narrow(*rule.l2) * w;
  if (rule.l1) g = g + gate(w, narrow(*rule.l1)) - gate(0 - w, narrow(*rule.l1));
  const float momentum = narrow(rule.momentum.value_or(0));
  const Expression before = Expression::matrix(kVelocity);
  const Expression velocity = rule.nesterov ? momentum * (before + g) : momentum * before + g;
  return graph::compile(
      {{Expression::matrix(kResidual) + (rule.nesterov ? velocity + g : velocity)}, {velocity}});
}

// The compressed parameters alone are at home.
Layout compressed_layout(const LaneState::Options& options) {
  Layout layout = options.layout;
  for (size_t p = 0; p < layout.parameters.size(); ++p)
    layout.parameters[p].home = options.step.compresses(layout.parameters[p], options.optimizers[p])
                                    ? Home::kWorkers
                                    : Home::kShards;
  return layout;
}

class Compressor final : public LaneState {
 public:
  explicit Compressor(const Options& options)
      : LaneState(options, compressed_layout(options),
                  std::vector(options.optimizers.size(), optim::Optimizer{optim::Rule::kMomentum})),
        rules_(options.optimizers),
        small_runs_(compressed_layout(options).dense_runs(Home::kShards)),
        squares_(options.device, options.lanes.size(), "norms") {}

 private:
  void join(const Workplace& work) override {
    tensors_.clear();
    for (size_t p = 0; p < rules_.size(); ++p) {
      const Parameter& own = work.layout.parameters[p];
      if (work.step.compresses(own, rules_[p]))
        tensors_.push_back({{own.offset, own.size()},
                            rules_[p].clips_own_norm(),
                            accumulation(rules_[p], work.lanes)});
    }
    rank_ = work.reducer != nullptr ? work.reducer->rank() : 0;
    lanes_of_rank_.assign(work.reducer != nullptr ? work.reducer->ranks() : 1, 0);
    lanes_of_rank_[rank_] = lanes.size();
    if (work.reducer != nullptr) work.reducer->sum_words(lanes_of_rank_);
    count_entries(std::ranges::min(work.step.sparsities));
    entries_.reserve(work.device,
                     std::ranges::max(lanes_of_rank_) * lanes_of_rank_.size() * lane_entries_,
                     "the entries of strategy.dgc");
  }

  struct Tensor {
    Run run;
    bool needs_norm;
    backend::Formula formula;
    Run entries;  // Among a lane's.
  };

  void count_entries(double sparsity) {
    lane_entries_ = 0;
    for (Tensor& tensor : tensors_) {
      const auto count =
          static_cast<size_t>(static_cast<double>(tensor.run.size) * (1 - sparsity) + 1e-6);
      tensor.entries = {lane_entries_, std::max<size_t>(1, count)};
      lane_entries_ += tensor.entries.size;
    }
  }

  void begin_step(const Workplace& work) override {
    const StepOptions& options = work.step;
    const auto step = static_cast<int64_t>(work.replica->ledger().updates) - options.dense_steps;
    const int64_t stages = std::ssize(options.sparsities);
    sends_all_ = step < 0;
    const int64_t stage =
        std::clamp<int64_t>(step, 0, options.warm_up_steps) * stages / options.warm_up_steps;
    count_entries(options.sparsities[static_cast<size_t>(std::min(stage, stages - 1))]);
  }

  // Those of each rank's first lane come first, so that one gathering fills them.
  backend::Entry* entries_of(size_t rank, size_t lane) const {
    return entries_.data() + (lane * lanes_of_rank_.size() + rank) * lane_entries_;
  }

  void advance_lane(const Workplace& work, size_t lane, double share) override {
    static const backend::Formula squaring = graph::compile(
        {{Expression::matrix(kOwnGradient) * Expression::matrix(kOwnGradient), true}});
    static const backend::Formula releasing =
        graph::compile({{Expression::matrix(kResidual) / Expression::scalar()}, {0}});
    float* squares = squares_.data() + (lane - lanes.first);
    for (const Tensor& tensor : tensors_) {
      const auto [offset, size] = tensor.run;
      float* own = gradient(lane) + offset;
      float* residual = copy(lane).next_weights() + offset;
      float* velocity = copy(lane).next_state() + offset;
      backend::Operands o{.rows = 1,
                          .columns = size,
                          .sources = {{{own, size},
                                       {copy(lane).weights() + offset, size},
                                       {copy(lane).state() + offset, size},
                                       {work.replica->weights() + offset, size},
                                       {squares}}},
                          .targets = {{{squares}}},
                          .scalar = static_cast<float>(1 / share)};
      if (tensor.needs_norm) work.device.evaluate(squaring, o);
      o.targets = {{{residual, size}, {velocity, size}}};
      work.device.evaluate(tensor.formula, o);
      if (sends_all_) {
        o.sources[kResidual] = {residual, size};
        o.targets = {{{own, size}, {residual, size}}};
        work.device.evaluate(releasing, o);
      } else {
        work.device.take_largest(
            {residual, size}, velocity,
            {entries_of(rank_, lane - lanes.first) + tensor.entries.offset, tensor.entries.size});
      }
    }
  }

  // The entries are added in the order of their lanes.
  void combine(const Workplace& work, double share) override {
    if (sends_all_) return sum_gradients(work, {0, work.layout.dense_size});
    for (const Run run : small_runs_) sum_gradients(work, run);
    for (size_t lane = 0; work.reducer != nullptr && lane < std::ranges::max(lanes_of_rank_);
         ++lane)
      work.reducer->allgather(work.device, std::as_writable_bytes(std::span(
                                               entries_of(0, lane), entries_of(0, lane + 1))));
    for (const Tensor& tensor : tensors_) {
      float* total = gradient(lanes.first) + tensor.run.offset;
      work.device.zero({total, 1, tensor.run.size});
      for (size_t rank = 0; rank < lanes_of_rank_.size(); ++rank) {
        for (size_t lane = 0; lane < lanes_of_rank_[rank]; ++lane) {
          work.device.run({backend::AddEntries{entries_of(rank, lane) + tensor.entries.offset,
                                               static_cast<float>(share), total, tensor.run.size},
                           tensor.entries.size});
        }
      }
    }
  }

  const std::vector<optim::Optimizer> rules_;
  const std::vector<Run> small_runs_;
  const backend::Array<float> squares_;  // For each lane.
  std::vector<Tensor> tensors_;
  size_t rank_ = 0;
  std::vector<uint64_t> lanes_of_rank_;
  backend::Array<backend::Entry> entries_;
  size_t lane_entries_ = 0;
  bool sends_all_ = false;
};

}  // namespace

std::unique_ptr<LaneState> make_compressor(const LaneState::Options& options) {
  return std::make_unique<Compressor>(options);
}

}  // namespace flotilla::train
