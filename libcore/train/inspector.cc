#include "train/inspector.h"

#include <algorithm>
#include <cmath>

#include "base/host.h"
#include "base/text.h"
#include "train/dumper.h"
#include "train/exchange.h"
#include "train/profiler.h"

namespace flotilla::train {

Inspector::Inspector(const Workplace& work, const Pass& pass, graph::Executor& executor,
                     size_t thread)
    : work_(work),
      data_(pass.dataset.recipe().options),
      seed_(pass.order.options().seed),
      executor_(executor),
      thread_(thread) {
  if (watches_ops()) executor.set_watcher(this);
}

ConstMatrix Inspector::fetch(ConstMatrix values) {
  if (work_.device.is_host() || values.rows == 0) return values;
  fetched_.resize((values.rows - 1) * values.stride + values.columns);
  work_.device.transfer(fetched_.data(), values.data, fetched_.size() * sizeof(float));
  work_.device.finish();
  return {fetched_.data(), values.rows, values.columns, values.stride};
}

ConstMatrix Inspector::fetch(const Field& field, const Batch& batch) {
  const size_t rows = executor_.feed().examples;
  const size_t start = executor_.feed().cells.first * field.width;
  if (field.kind == Field::Kind::kLayer) return fetch(executor_.output(field.node));
  if (field.kind == Field::Kind::kDenseInput)
    return {batch.examples.dense.data() + start, rows, field.width};
  if (field.kind == Field::Kind::kLabel)
    return {batch.examples.labels.data() + start, rows, field.width};
  const ConstMatrix outputs = fetch(executor_.output(field.node));
  scores_.resize(rows * field.width);
  for (size_t r = 0; r < rows; ++r)
    work_.graph.signature().score(outputs.row(r), &scores_[r * field.width]);
  return {scores_.data(), rows, field.width};
}

void Inspector::check(ConstMatrix values, const char* what, const std::string& name) {
  if (!work_.watch.check_nan) return;
  const ConstMatrix on_host = fetch(values);
  for (size_t r = 0; r < on_host.rows; ++r) {
    if (!backend::cpu_device().all_finite({on_host.row(r), on_host.columns}))
      refuse_diverged(fmt::format("{} {}", what, quote(name)), step_, true);
  }
  op_began_at_ = monotonic_seconds();
}

template <class Float>
void Inspector::check_parameters(const graph::Node& node, std::span<Float* const> values,
                                 const char* what) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Parameter& own = work_.layout.parameters[node.parameters[i]];
    check({values[i], 1, own.size()}, what, own.name);
  }
}

void Inspector::time(size_t label) {
  if (work_.profiler == nullptr) return;
  work_.device.finish();
  const double now = monotonic_seconds();
  work_.profiler->record(thread_, label, std::exchange(op_began_at_, now), now);
}

void Inspector::resume(const Batch& batch, bool is_start) {
  if (!watches_ops()) return;
  step_ = batch.step;
  op_began_at_ = monotonic_seconds();
  const graph::Feed& feed = executor_.feed();
  if (is_start)
    check({feed.dense_input, feed.examples, work_.graph.signature().dense_width}, "input",
          graph::kDenseInput);
}

void Inspector::check_loss(const graph::Feed& feed) {
  if (!work_.watch.check_nan || feed.loss == nullptr) return;
  double loss = 0;
  work_.device.transfer(&loss, feed.loss, sizeof loss);
  work_.device.finish();
  if (!std::isfinite(loss))
    refuse_diverged("loss, though every layer's output is finite,", step_, true);
}

// Where the loss is scaled, a gradient that is not finite is no fault.
void Inspector::after(const graph::Step& step, const graph::Frame& frame) {
  using Kind = graph::Step::Kind;
  const graph::Node& node = work_.training.nodes()[step.node];
  time(step.kind == Kind::kLoss ? Profiler::kLoss
                                : Profiler::op(step.node, step.kind == Kind::kBackward));
  if (step.kind == Kind::kLoss) {
    check_loss(frame.feed);
  } else if (step.kind == Kind::kForward && frame.output.data != nullptr &&
             step.node < work_.graph.nodes().size()) {
    check_parameters(node, frame.weights, "parameter");
    check(frame.output, "output of the layer", node.name);
  } else if (step.kind == Kind::kBackward && frame.feed.scale == nullptr &&
             step.node < work_.graph.nodes().size()) {
    check(frame.d_output, "gradient of the layer", node.name);
    check_parameters(node, frame.d_weights, "gradient of the parameter");
  }
}

void Inspector::add_stats(Task& task) {
  constexpr double kLargest = 0x1p62;
  uint64_t* sums = task.stats.data();
  for (const Field& field : work_.watch.stats) {
    const bool is_own = field.kind == Field::Kind::kLayer
                            ? std::ranges::count(work_.training.passes().watched, field.node) > 0
                            : work_.has_outputs();
    const ConstMatrix values = is_own ? fetch(field, task.batch()) : ConstMatrix();
    for (size_t r = 0; r < values.rows; ++r) {
      for (size_t i = 0; i < field.width; ++i) {
        const double units =
            std::isnan(values.row(r)[i]) ? 0 : values.row(r)[i] / WatchOptions::kStatUnit;
        sums[i] +=
            static_cast<uint64_t>(std::llround(std::fmin(std::fmax(units, -kLargest), kLargest)));
      }
    }
    sums += field.width;
  }
}

// A GPU has to stop for it, and so is asked seldom.
void Inspector::sample_scores(const Batch& batch) {
  constexpr double kGpuSeconds = 1;
  if (!work_.tally.wants_scores() ||
      work_.graph.signature().heads[0].loss != backend::Loss::kBinary)
    return;
  if (!work_.device.is_host()) {
    if (monotonic_seconds() - sampled_at_ < kGpuSeconds) return;
    sampled_at_ = monotonic_seconds();
  }
  const ConstMatrix logits = executor_.output();
  const size_t tasks = batch.examples.label_width;
  work_.tally.add_scores(
      fetch(logits),
      {&batch.examples.labels[executor_.feed().cells.first * tasks], logits.rows, tasks});
}

void Inspector::dump(const Batch& batch, bool has_parameters) {
  const graph::Feed& feed = executor_.feed();
  const WatchOptions& options = work_.watch;
  const data::Examples& examples = batch.examples;
  Dumper::Entry entry{batch.step};
  std::vector<size_t> chosen;
  for (size_t r = feed.cells.first;
       r < feed.cells.first + feed.examples && !options.dumped_fields.empty(); ++r) {
    Dumper::Tag tag{data_.id ? examples.tags_of(r).front() : std::to_string(examples.rows[r] + 1),
                    data_.content ? examples.tags_of(r).back() : ""};
    const uint64_t luck =
        options.samples_by_id ? xxh64(tag.id) : draw(draw(seed_, batch.step), examples.rows[r]);
    if (options.samples && luck % static_cast<uint64_t>(options.dump_interval) != 0) continue;
    chosen.push_back(r - feed.cells.first);
    entry.tags.push_back(std::move(tag));
  }
  for (const Field& field : options.dumped_fields) {
    if (chosen.empty()) break;
    const ConstMatrix values = fetch(field, batch);
    std::vector<float>& kept = entry.fields.emplace_back();
    for (const size_t r : chosen)
      kept.insert(kept.end(), values.row(r), values.row(r) + field.width);
  }
  for (const size_t p : options.dumped_parameters) {
    if (!has_parameters) break;
    const Parameter& parameter = work_.layout.parameters[p];
    const float* values = fetch({feed.weights + parameter.offset, 1, parameter.size()}).data;
    entry.parameters.emplace_back(values, values + parameter.size());
  }
  if (!chosen.empty() || !entry.parameters.empty()) work_.dumper->add(std::move(entry));
}

void Inspector::end(Task& task, bool is_first_piece) {
  const graph::Feed& feed = executor_.feed();
  if (feed.examples > 0) {
    add_stats(task);
    if (work_.has_outputs()) sample_scores(task.batch());
  }
  if (work_.dumper != nullptr) dump(task.batch(), is_first_piece && task.batch().lane == 0);
  if (work_.profiler != nullptr) work_.profiler->count_batch(feed.examples);
}

}  // namespace flotilla::train
