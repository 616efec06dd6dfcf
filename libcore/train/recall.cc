#include "train/recall.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/device.h"
#include "base/hash.h"
#include "base/log.h"
#include "net/message.h"
#include "schemas/control_generated.h"

namespace flotilla::train {

// The limits keep a message to 10 MB, and the ranking to under a second.
Recall::Recall(size_t dim)
    : dim_(dim),
      most_queries_(std::clamp<size_t>((1 << 19) / dim, 1, 8192)),
      most_candidates_(4 * most_queries_) {}

void Recall::add_query(uint64_t lot, uint64_t candidate, float weight, float score,
                       const float* vector) {
  if (queries_.size() == most_queries_ && lot >= queries_.rbegin()->first) return;
  queries_.emplace(lot, Query{candidate, weight, score, {vector, vector + dim_}});
  if (queries_.size() > most_queries_) queries_.erase(std::prev(queries_.end()));
}

void Recall::add_candidate(uint64_t lot, uint64_t row_lot, const float* vector) {
  if (candidates_.size() == most_candidates_ && lot > candidates_.rbegin()->first) return;
  Candidate& own = candidates_[lot];
  if (own.vector.empty() || row_lot < own.row_lot) own = {row_lot, {vector, vector + dim_}};
  if (candidates_.size() > most_candidates_) candidates_.erase(std::prev(candidates_.end()));
}

void Recall::add(uint64_t row_lot, uint64_t candidate_id, float weight, const float* vectors) {
  const uint64_t lot = draw(candidate_id, 0);
  add_candidate(lot, row_lot, vectors + dim_);
  if (weight > 0)
    add_query(row_lot, lot, weight,
              std::inner_product(vectors, vectors + dim_, vectors + dim_, 0.0F), vectors);
}

void Recall::merge(const wire::PairsT& other) {
  const size_t queries = other.query_words.size() / 2;
  const size_t candidates = other.candidate_words.size() / 2;
  if (other.query_floats.size() != queries * (2 + dim_) ||
      other.candidate_floats.size() != candidates * dim_)
    throw net::BadMessage("metrics are of another job");
  for (size_t i = 0; i < queries; ++i) {
    const float* own = &other.query_floats[i * (2 + dim_)];
    add_query(other.query_words[2 * i], other.query_words[2 * i + 1], own[0], own[1], own + 2);
  }
  for (size_t i = 0; i < candidates; ++i)
    add_candidate(other.candidate_words[2 * i], other.candidate_words[2 * i + 1],
                  &other.candidate_floats[i * dim_]);
}

wire::PairsT Recall::pack() const {
  wire::PairsT packed;
  for (const auto& [lot, query] : queries_) {
    packed.query_words.insert(packed.query_words.end(), {lot, query.candidate});
    packed.query_floats.insert(packed.query_floats.end(), {query.weight, query.score});
    std::ranges::copy(query.vector, std::back_inserter(packed.query_floats));
  }
  for (const auto& [lot, candidate] : candidates_) {
    packed.candidate_words.insert(packed.candidate_words.end(), {lot, candidate.row_lot});
    std::ranges::copy(candidate.vector, std::back_inserter(packed.candidate_floats));
  }
  return packed;
}

// A tie, to rounding, counts against the query. Where candidates are sampled, each stands for
// several.
std::optional<double> Recall::at(size_t k) const {
  constexpr size_t kTogether = 64;
  constexpr double kLeastSampled = 5;  // Of the first k.
  if (queries_.empty()) return std::nullopt;
  const wire::PairsT all = pack();
  const size_t count = candidates_.size();
  const double share = count < most_candidates_ ? 1 : unit_interval(candidates_.rbegin()->first);
  if (share < 1 && share * static_cast<double>(k) < kLeastSampled) {
    log::warning("recall is left out, as the items are sampled; raise evaluation.recall_at to {}",
                 std::ceil(kLeastSampled / share));
    return std::nullopt;
  }
  const auto length = [this](const float* x) {
    return std::sqrt(std::inner_product(x, x + dim_, x, 0.0F));
  };
  std::vector<float> lengths(count);
  for (size_t i = 0; i < count; ++i) lengths[i] = length(&all.candidate_floats[i * dim_]);
  std::vector<float> scores(kTogether * count);
  double hits = 0;
  double total = 0;
  size_t number = 0;
  for (const auto& [lot, query] : queries_) {
    if (number % kTogether == 0) {
      const size_t rows = std::min(kTogether, queries_.size() - number);
      backend::cpu_device().product(
          {.a = {&all.query_floats[number * (2 + dim_) + 2], rows, dim_, 2 + dim_},
           .b = {all.candidate_floats.data(), count, dim_},
           .transpose_b = true,
           .out = {scores.data(), rows, count}});
    }
    const float* own = &scores[number++ % kTogether * count];
    const float margin = 1e-5F * length(query.vector.data());
    size_t ahead = 0;
    for (size_t i = 0; i < count; ++i)
      ahead += !(own[i] + margin * lengths[i] < query.score) &&
                       all.candidate_words[2 * i] != query.candidate
                   ? 1
                   : 0;
    hits += static_cast<double>(ahead) < share * static_cast<double>(k) ? query.weight : 0;
    total += query.weight;
  }
  return hits / total;
}

}  // namespace flotilla::train
