#include "train/score_counts.h"

#include <algorithm>

#include "testing.h"

namespace flotilla::testing {
namespace {

using Scored = std::pair<float, bool>;

// By the ranks of the positives, with ties sharing theirs.
double exact_auc(std::vector<Scored> rows) {
  std::sort(rows.begin(), rows.end());
  double ranks = 0;
  double positives = 0;
  for (size_t first = 0, end = 0; first < rows.size(); first = end) {
    while (end < rows.size() && rows[end].first == rows[first].first) ++end;
    for (size_t i = first; i < end; ++i) {
      ranks += rows[i].second ? static_cast<double>(first + end + 1) / 2 : 0;
      positives += rows[i].second ? 1 : 0;
    }
  }
  const double negatives = static_cast<double>(rows.size()) - positives;
  return (ranks - positives * (positives + 1) / 2) / (positives * negatives);
}

double merged_auc(const std::vector<Scored>& rows, size_t parts) {
  std::vector<train::ScoreCounts> counts(parts);
  for (size_t i = 0; i < rows.size(); ++i) counts[i % parts].add(rows[i].first, rows[i].second);
  train::ScoreCounts total;
  for (train::ScoreCounts& part : counts) {
    const std::vector<uint64_t> words = part.words();
    total.merge(words, part.level());
  }
  return total.auc().value_or(-1);
}

}  // namespace

TEST_CASE("merged AUC is within 1e-4 of exact, wherever the scores crowd") {
  for (const auto& [base, span] : {std::pair{0.0, 1.0}, {0.0, 1e-6}, {0.5, 1e-5}, {0.9999, 1e-4}}) {
    std::vector<Scored> rows;
    for (uint64_t i = 0; i < 400'000; ++i) {
      const double u = unit_interval(draw(1, i));
      rows.emplace_back(static_cast<float>(base + span * u), unit_interval(draw(2, i)) < u * u);
    }
    const double whole = merged_auc(rows, 1);
    CHECK(near(whole, exact_auc(rows), 1e-4));
    CHECK(merged_auc(rows, 3) == whole);
  }
}

TEST_CASE("merged AUC is within 1e-4 of exact for an overconfident model") {
  std::vector<Scored> rows;
  for (uint64_t i = 0; i < 800'000; ++i) {
    const bool positive = i % 2 == 0;
    const double logit = 60 * (unit_interval(draw(1, i)) - unit_interval(draw(2, i)));
    rows.emplace_back(static_cast<float>(1 / (1 + std::exp(-logit - (positive ? 12 : 0)))),
                      positive);
  }
  CHECK(near(merged_auc(rows, 2), exact_auc(rows), 1e-5));
}

TEST_CASE("too many groups are sampled, alike however they were divided") {
  const auto merged = [](size_t parts, size_t most_buckets) {
    std::vector counts(parts, train::ScoreCounts(true, most_buckets));
    for (uint64_t i = 0; i < 40'000; ++i) {
      const double u = unit_interval(draw(1, i));
      counts[i % parts].add(static_cast<float>(u), unit_interval(draw(2, i)) < u, 1,
                            draw(3, i / 10));
    }
    train::ScoreCounts total(true, most_buckets);
    for (train::ScoreCounts& part : counts) {
      const std::vector<uint64_t> words = part.words();
      total.merge(words, part.level());
    }
    return total.group_auc();
  };
  const auto all = merged(1, 1 << 16);
  const auto some = merged(1, 1 << 13);
  CHECK((some.groups < all.groups / 4 && some.groups > all.groups / 16));
  CHECK(near(some.auc.value_or(0), all.auc.value_or(1), 0.02));
  CHECK(merged(3, 1 << 13).auc == some.auc);
}

TEST_CASE("there is no AUC with one class") {
  CHECK(merged_auc({{0.1F, true}, {0.2F, true}}, 1) == -1);
}

}  // namespace flotilla::testing
