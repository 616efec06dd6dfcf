// How many ids a job's data holds, which decides the size of its tables and of its messages.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "data/dataset.h"
#include "data/order.h"
#include "roles/job/job.h"

namespace flotilla::roles {

struct IdCensus {
  struct Table {
    double in_batch = 0;  // Distinct ids, on average.
    double in_all = 0;
  };

  using OnBadRow = std::function<void(uint64_t row, const data::BadRow&)>;

  // From a sample of the training rows.
  static IdCensus of_data(const Job& job, const data::Dataset& training, const data::Order& order,
                          const data::Patience& patience, const OnBadRow& on_bad_row);
  // With no data to go by: no id comes twice in a batch, and each column has as many as any other.
  static IdCensus at_worst(const Layout& layout, size_t batch_size);

  double table_rows() const;
  // Keeps the tables' proportions.
  void scale_to(double rows);

  std::vector<Table> tables;
  uint64_t sampled_rows = 0;
  uint64_t data_rows = 0;
  double items = 0;  // In a row, on average.
};

}  // namespace flotilla::roles
