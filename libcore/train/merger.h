#pragma once

#include <memory>
#include <vector>

#include "train/batch.h"

namespace flotilla::train {

// A copy of one batch's push, which waits in a queue while its thread goes on.
struct Parcel {
  void fill(const Layout& layout, const Batch& batch, const ps::Client::Push& push);

  size_t crew = 0;
  bool is_unsettled = false;  // Some shard may have it already, so it must travel alone.
  ps::Part part;
  std::vector<uint32_t> counts;
  std::vector<uint64_t> ids;
  std::vector<float> rows;
  std::vector<float> dense;
  std::vector<uint64_t> stats;
};

// Sums parcels into one push.
class Merger {
 public:
  explicit Merger(const Workplace& work) : work_(work), keys_(work.layout, work.client->shards()) {}

  // Those of one lane are in order. The push counts as one batch for each, or else as one in all.
  // The parcels must last until `wait` has returned, and are spoiled.
  void push(std::span<const std::unique_ptr<Parcel>> parcels, bool averages);
  void wait();

 private:
  void add_rows(std::span<const std::unique_ptr<Parcel>> parcels);

  const Workplace& work_;
  ps::KeyPlan keys_;
  std::vector<table::Keys> sources_;
  Buffer<float> rows_;
  std::vector<backend::RowPair> pairs_;
  std::vector<ps::Part> parts_;
  ps::Client::Ticket ticket_;
};

}  // namespace flotilla::train
