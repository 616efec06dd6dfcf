#include "train/metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/losses.h"
#include "base/text.h"
#include "net/message.h"
#include "schemas/control_generated.h"

namespace flotilla::train {
namespace {

using backend::Loss;

// The sums, each weighted. A score or a label may be below 0, and then goes to the slot after its
// own.
enum Sum : size_t {
  kWeightSum,
  kLossSum,
  kRightSum,
  kErrorSum,
  kSquareSum,
  kScoreSum,
  kLabelSum = kScoreSum + 2,
  kSums = kLabelSum + 2
};

// The buckets for all groups, and for all slices together. They bound a worker's message.
constexpr size_t kGroupBuckets = size_t{1} << 21;
constexpr size_t kSliceBuckets = size_t{1} << 20;

}  // namespace

Metrics::Metrics(const graph::Signature& signature, const EvaluationOptions& options)
    : signature_(signature),
      options_(options),
      outputs_(signature.outputs()),
      scores_(signature.outputs()) {
  part({});
  if (signature.heads[0].loss == Loss::kRetrieval) recall_.emplace(signature.outputs() / 2);
}

Metrics::Part& Metrics::part(const Slice& slice) {
  if (const auto found = parts_.find(slice); found != parts_.end()) return found->second;
  if (parts_.size() > kMostSlices) {
    throw InputError(
        "evaluation.slices: with {} they have over {} values; choose columns with fewer, or use "
        "evaluation.group_by",
        quote(options_.slices.at(slice.first - 1)), with_commas(kMostSlices));
  }
  const size_t tasks = signature_.heads.size();
  const size_t share =
      std::min(ScoreCounts::kMaxBuckets, kSliceBuckets / std::bit_ceil(parts_.size()) / tasks);
  const bool is_whole = slice.first == 0;
  Counts empty{.scores = ScoreCounts(false, is_whole ? ScoreCounts::kMaxBuckets : share),
               .groups = ScoreCounts(true, is_whole ? kGroupBuckets / tasks : share)};
  empty.sums.reset(kSums);
  for (auto& [other, all] : parts_) {
    for (Counts& counts : std::span(all).first(
             other.first > 0 && std::has_single_bit(parts_.size() - 1) ? tasks : 0)) {
      counts.scores.limit(share);
      counts.groups.limit(share);
    }
  }
  return parts_[slice] = Part(tasks, empty);
}

void Metrics::add_task(const graph::Head& head, const float* outputs, float label, double weight,
                       size_t task) {
  float* scores = scores_.data();
  const double loss = backend::row_loss(head.loss, outputs, head.width, label, scores);
  backend::row_scores(head.loss, outputs, head.width, scores);
  const float guess =
      head.loss == Loss::kBinary
          ? static_cast<float>(*scores > 0.5F)
          : static_cast<float>(std::max_element(scores, scores + head.width) - scores);
  const double error = static_cast<double>(*scores) - label;
  for (Part* own : own_parts_) {
    Counts& counts = (*own)[task];
    const auto add = [&](size_t slot, double term) {
      counts.sums.add(slot, static_cast<float>(std::min(std::abs(weight * term), 1e38)));
    };
    ++counts.examples;
    add(kWeightSum, 1);
    add(kLossSum, loss);
    add(kRightSum, guess == label ? 1 : 0);
    add(kErrorSum, error);
    add(kSquareSum, error * error);
    add(kScoreSum + (*scores < 0 ? 1 : 0), *scores);
    add(kLabelSum + (label < 0 ? 1 : 0), label);
    if (head.loss != Loss::kBinary) continue;
    counts.scores.add(*scores, label == 1, weight);
    if (group_) counts.groups.add(*scores, label == 1, weight, *group_);
  }
}

void Metrics::add_pairs(Recall& recall, const data::Examples& examples, ConstMatrix outputs) {
  parts_.begin()->second[0].examples += examples.size;
  for (size_t r = 0; r < examples.size; ++r) {
    const size_t start = r * examples.sparse_width;
    const size_t own = start + signature_.heads[0].candidate_column;
    if (examples.present[own] == 0) continue;
    const float weight =
        examples.labels[r] == 1 ? (examples.has_weights ? examples.weights[r] : 1) : 0;
    uint64_t lot = std::bit_cast<uint32_t>(weight);
    for (size_t cell = start; cell < start + examples.sparse_width; ++cell)
      lot = draw(lot, examples.present[cell] != 0 ? examples.ids[cell] : 0);
    for (size_t item = examples.items_before(r); item < examples.item_ends[r]; ++item)
      lot = draw(lot, examples.item_ids[item]);
    for (size_t i = 0; i < examples.dense_width; ++i)
      lot = draw(lot, std::bit_cast<uint32_t>(examples.dense[r * examples.dense_width + i]));
    recall.add(lot, examples.ids[own], weight, outputs.row(r) + 1);
  }
}

void Metrics::add(const data::Examples& examples, ConstMatrix outputs) {
  if (recall_) return add_pairs(*recall_, examples, outputs);
  for (size_t r = 0; r < examples.size; ++r) {
    std::span<const std::string> tags = examples.tags_of(r);
    group_ =
        options_.group_by && !tags[0].empty() ? std::optional(hash_text(tags[0])) : std::nullopt;
    tags = tags.last(options_.slices.size());
    own_parts_.assign(1, &parts_.begin()->second);
    for (uint32_t i = 0; i < tags.size(); ++i) own_parts_.push_back(&part({i + 1, tags[i]}));
    signature_.correct(outputs.row(r), outputs_.data());
    const float* own = outputs_.data();
    for (size_t task = 0; task < signature_.heads.size(); own += signature_.heads[task++].width) {
      const float label = examples.labels[r * examples.label_width + task];
      if (!std::isnan(label))
        add_task(signature_.heads[task], own, label, examples.has_weights ? examples.weights[r] : 1,
                 task);
    }
  }
}

void Metrics::merge(const wire::MetricsT& other) {
  if (recall_ && other.pairs) recall_->merge(*other.pairs);
  for (const auto& theirs : other.counts) {
    if (theirs->slice > options_.slices.size() || theirs->task >= signature_.heads.size() ||
        (theirs->slice == 0 && !theirs->value.empty()))
      throw net::BadMessage("metrics are of another job");
    Counts& counts = part({theirs->slice, theirs->value})[theirs->task];
    counts.examples += theirs->examples;
    counts.sums.add(theirs->sums);
    counts.scores.merge(theirs->score_buckets, theirs->score_level);
    counts.groups.merge(theirs->group_buckets, theirs->group_level);
  }
}

wire::MetricsT Metrics::pack() {
  wire::MetricsT packed;
  if (recall_) packed.pairs = std::make_unique<wire::PairsT>(recall_->pack());
  for (auto& [slice, all] : parts_) {
    for (uint32_t task = 0; task < all.size(); ++task) {
      Counts& counts = all[task];
      wire::TaskCountsT own{.slice = slice.first,
                            .value = slice.second,
                            .task = task,
                            .examples = counts.examples,
                            .sums = counts.sums.words(),
                            .score_buckets = counts.scores.words(),
                            .group_buckets = counts.groups.words()};
      own.score_level = counts.scores.level();
      own.group_level = counts.groups.level();
      packed.counts.push_back(std::make_unique<wire::TaskCountsT>(std::move(own)));
    }
  }
  return packed;
}

Figures Metrics::figures(const graph::Head& head, Counts& counts) const {
  Figures result{counts.examples};
  if (const auto recall =
          recall_ ? recall_->at(static_cast<size_t>(options_.recall_at)) : std::nullopt)
    result.values["recall"] = *recall;
  const double weight = counts.sums.total(kWeightSum);
  if (weight == 0) {
    if (head.loss == Loss::kBinary)
      result.why_no_auc =
          counts.examples == 0 ? "no row was evaluated" : "every row has the weight 0";
    return result;
  }
  const auto mean = [&](size_t slot) { return counts.sums.total(slot) / weight; };
  const auto set = [&](const char* name, std::optional<double> value) {
    if (value) result.values[name] = *value;
  };
  const double label = mean(kLabelSum) - mean(kLabelSum + 1);
  if (head.loss != Loss::kRegression) {
    set("logloss", mean(kLossSum));
    set("accuracy", mean(kRightSum));
  }
  if (head.loss != Loss::kMulticlass) {
    set("rmse", std::sqrt(mean(kSquareSum)));
    set("mae", mean(kErrorSum));
    if (label != 0) set("calibration", (mean(kScoreSum) - mean(kScoreSum + 1)) / label);
  }
  if (head.loss != Loss::kBinary) return result;
  set("auc", counts.scores.auc());
  if (!result["auc"]) {
    result.why_no_auc = fmt::format("all evaluated rows have one label, {}", label > 0 ? 1 : 0);
    return result;
  }
  set("pr_auc", counts.scores.average_precision());
  set("normalized_entropy",
      mean(kLossSum) / -(label * std::log(label) + (1 - label) * std::log1p(-label)));
  const ScoreCounts::GroupAuc grouped = counts.groups.group_auc();
  set("group_auc", grouped.auc);
  result.groups = grouped.groups;
  result.group_share = counts.groups.share_kept();
  return result;
}

Evaluation Metrics::evaluation() {
  Evaluation tasks;
  for (size_t task = 0; task < signature_.heads.size(); ++task) {
    TaskFigures& own = tasks.emplace_back(TaskFigures{signature_.heads[task].name});
    for (auto& [slice, all] : parts_) {
      (slice.first == 0 ? own.whole : own.slices[options_.slices[slice.first - 1]][slice.second]) =
          figures(signature_.heads[task], all[task]);
    }
  }
  return tasks;
}

}  // namespace flotilla::train
