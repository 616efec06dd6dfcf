#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace flotilla::wire {
struct PairsT;
}

namespace flotilla::train {

// How often a query's own candidate is among the best of all that were evaluated.
//
// It keeps the queries and the candidates with the lowest lots, which are hashes of their features,
// so the sample does not depend on who evaluated what.
class Recall {
 public:
  explicit Recall(size_t dim);

  // `vectors` are the query's and the candidate's. With no weight only the candidate counts.
  void add(uint64_t row_lot, uint64_t candidate_id, float weight, const float* vectors);
  void merge(const wire::PairsT& other);
  wire::PairsT pack() const;
  // Unset if there is no query, or the sample is too thin for this k.
  std::optional<double> at(size_t k) const;

 private:
  struct Query {
    uint64_t candidate;
    float weight;
    float score;
    std::vector<float> vector;
  };
  struct Candidate {
    uint64_t row_lot;
    std::vector<float> vector;
  };

  void add_query(uint64_t lot, uint64_t candidate, float weight, float score, const float* vector);
  void add_candidate(uint64_t lot, uint64_t row_lot, const float* vector);

  size_t dim_;
  size_t most_queries_;
  size_t most_candidates_;
  std::multimap<uint64_t, Query> queries_;
  std::map<uint64_t, Candidate> candidates_;
};

}  // namespace flotilla::train
