#include "roles/job/sizing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/resources.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "table/sum_order.h"
#include "train/crew.h"

namespace flotilla::roles {
namespace {

// Measured: a daemon's code, libraries and stacks, and what products add once and for each thread.
constexpr double kProgramBytes = 28e6;
constexpr double kProductBytes = 5e6;
constexpr double kThreadBytes = 3e6;
constexpr double kStoreThreadBytes = 2.3e6;  // The unused ends of its tables and its huge page.
constexpr double kSavingBytes = 9e6;
constexpr double kIndexBytes = 16;  // For each table row.
constexpr double kPlanBytes = 20;   // For each sparse cell of a batch.
constexpr double kBatchesAhead = 6;
constexpr double kLinkBytesPerSecond = 10e9 / 8;

class Estimate {
 public:
  Estimate(const Job& job, const ClusterSize& size, const IdCensus& ids)
      : job_(job),
        size_(size),
        ids_(ids),
        sync_(job.strategy.sync),
        ranks_(std::min(size.workers, size.lanes)),
        hosts_(size.servers > 0 ? size.servers : std::min(size.workers, table::kShards)),
        batch_(std::min<uint64_t>(job.trainer.lane_batch(size.lanes),
                                  ids.data_rows > 0 ? ids.data_rows : UINT64_MAX)),
        own_lanes_(std::ceil(1.0 * size.lanes / size.workers)) {
    weigh_parameters();
    count_subtrees();
  }

  // A model has few dense blocks, so one host may have far more than its share.
  void place_blocks() {
    const auto map = cluster::ShardMap::even(hosts_);
    for (size_t host = 0; host < hosts_; ++host) {
      double bytes = 0;
      for (const table::Block& block :
           table::dense_blocks(job_.layout, map.shards_of(host), Home::kShards)) {
        bytes += block.size * sizeof(float);
      }
      if (bytes > 0) dense_share_ = std::max(dense_share_, bytes / sharded_.weights);
    }
  }

  // Shards, on a pserver or on a worker.
  Needs host() const {
    const double share = std::ceil(1.0 * table::kShards / hosts_) / table::kShards;
    const double lanes = size_.lanes;
    const double ids = share * lanes * id_bytes_;
    const double rows = share * lanes * row_bytes_;
    const double dense = dense_share_ * sharded_.weights;
    const double dense_pushes = dense * (sync_ ? all_subtrees_ : lanes);
    const double held = copies_ * (share * table_bytes_ * (job_.cluster.spill_dir.empty() ? 1 : 0) +
                                   dense_share_ * sharded_.with_state);
    const double passing = copies_ * (2 * (ids + rows) + dense_pushes) + (sync_ ? 0 : dense);
    const double threads = job_.trainer.thread_num.value_or(1);
    return {.memory = held + passing + threads * kStoreThreadBytes + kSavingBytes,
            .sent = rows + dense * (sync_ ? ranks_ : lanes),
            .received = copies_ * (2 * ids + rows + dense_pushes)};
  }

  Needs server() const {
    Needs needs = host();
    needs.memory += kProgramBytes;
    return needs;
  }

  Needs worker() const {
    Needs needs{.memory = kProgramBytes + kProductBytes + compute_bytes() + data_bytes(),
                .sent = copies_ * (own_lanes_ * (2 * id_bytes_ + row_bytes_) +
                                   sharded_.weights * (sync_ ? own_subtrees_ : own_lanes_)),
                .received = own_lanes_ * row_bytes_ + sharded_.weights * (sync_ ? 1 : own_lanes_)};
    if (size_.servers == 0 && job_.layout.has_any(Home::kShards)) {
      const Needs shards = host();
      const double remote = 1 - 1.0 / hosts_;
      needs = {needs.memory + shards.memory, remote * (needs.sent + shards.sent),
               remote * (needs.received + shards.received)};
    }
    const double reduced = replicated_.weights * (own_subtrees_ + 1) * (1 - 1.0 / ranks_);
    const double copies = job_.strategy.allreduce.updates_after_backward ? 1 : 2;
    const auto [dense, activations] = least_bytes();
    return {needs.memory + copies * replicated_.with_state + reduced, needs.sent + reduced,
            needs.received + reduced, dense + activations};
  }

  // What a worker cannot do without: for its dense parameters, and for its activations.
  std::pair<double, double> least_bytes() const {
    const double dense = sharded_.weights + replicated_.weights;
    const double hosted = size_.servers == 0 ? sharded_.with_state / hosts_ : 0;
    return {
        sharded_.weights + replicated_.with_state + hosted + (sync_ ? own_lanes_ : 1) * dense +
            own_lanes_ * lane_bytes(),
        ids_.data_rows > 0 ? std::min<double>(size_.threads, own_lanes_) * activation_bytes() : 0};
  }

  double table_bytes() const { return copies_ * table_bytes_; }
  double examples_per_step() const { return batch_ * size_.lanes; }

 private:
  struct DenseBytes {
    double weights = 0;
    double with_state = 0;
  };

  void weigh_parameters() {
    std::vector<double> rows;
    for (size_t t = 0; t < ids_.tables.size(); ++t) {
      const table::Policy& policy = job_.policies[t];
      const bool has_mark = job_.tracks_changes() || policy.admits() || policy.expires();
      const size_t counts = policy.has_counts() ? kCountFloats : 0;
      rows.push_back(std::min<double>(ids_.tables[t].in_all, policy.max_rows.value_or(INT64_MAX)));
      id_bytes_ += ids_.tables[t].in_batch * sizeof(uint64_t);
      row_bytes_ += ids_.tables[t].in_batch * counts * sizeof(float);
      table_bytes_ += rows[t] * (sizeof(uint64_t) + kIndexBytes +
                                 (counts + (has_mark ? 1 : 0)) * sizeof(float));
    }
    for (size_t p = 0; p < job_.layout.parameters.size(); ++p) {
      const Parameter& parameter = job_.layout.parameters[p];
      if (parameter.home == Home::kElsewhere) continue;
      const double weights = parameter.size() * sizeof(float);
      const double with_state =
          weights + sizeof(float) * job_.optimizers[p].row_state_size(parameter.size());
      if (parameter.sparse) {
        row_bytes_ += ids_.tables[parameter.table].in_batch * weights;
        const bool is_narrow =
            job_.policies[parameter.table].precision != backend::Precision::kFloat;
        table_bytes_ += rows[parameter.table] * with_state / (is_narrow ? 2 : 1);
      } else {
        DenseBytes& dense = parameter.home == Home::kShards ? sharded_ : replicated_;
        dense = {dense.weights + weights, dense.with_state + with_state};
      }
    }
  }

  // A synchronous worker sends one dense gradient for each whole subtree of its lanes.
  void count_subtrees() {
    for (size_t rank = 0; rank < size_.workers; ++rank) {
      const auto own = cluster::LaneRange::of_worker(rank, size_.workers, size_.lanes);
      double subtrees = 0;
      for (size_t lane = own.first; lane < own.end; ++subtrees) {
        lane += size_.on_gpus ? own.size() : table::subtree_size(lane, own.end, size_.lanes);
      }
      own_subtrees_ = std::max(own_subtrees_, subtrees);
      all_subtrees_ += subtrees;
    }
  }

  double compute_bytes() const {
    const double threads = std::min<double>(size_.threads, own_lanes_);
    const double dense = sharded_.weights + replicated_.weights;
    const double round = sharded_.weights + (sync_ ? own_lanes_ : 1) * (dense + 2 * row_bytes_);
    const double rounds = train::Crew::rounds_under_way(job_.layout, true, sync_);
    const double executors = schedule_.meetings() > 0 ? own_lanes_ : threads;
    return (sync_ ? 1 : threads) * rounds * round + executors * activation_bytes() +
           threads * kThreadBytes + own_lanes_ * lane_bytes();
  }

  double activation_bytes() const {
    const size_t rows = job_.trainer.lane_batch(size_.lanes) / job_.trainer.merged_batches;
    const train::StepOptions& step = job_.strategy.step;
    const auto count = static_cast<size_t>(step.micro_batches) * step.batches() *
                       static_cast<size_t>(std::ceil(own_lanes_ / size_.threads));
    return step.most_in_flight(count, size_.stage, size_.stages) * sizeof(float) *
           schedule_.floats(step.micro_rows(std::min(rows, static_cast<size_t>(batch_))));
  }

  // As they are, and as the open step leaves them.
  double lane_bytes() const {
    if (job_.strategy.step.local_sgd) return 2 * replicated_.with_state;
    return job_.strategy.step.dgc ? 4 * replicated_.weights : 0;
  }

  double data_bytes() const {
    const double cells = job_.layout.sparse_columns + ids_.items;
    const double row = (job_.data.tasks.size() + job_.data.dense_width()) * sizeof(float) +
                       cells * (1 + sizeof(uint64_t)) + ids_.items * sizeof(Item);
    double window =
        std::max<double>(batch_, job_.trainer.shuffle ? job_.trainer.shuffle_window : 0);
    if (ids_.data_rows > 0) window = std::min(window, 1.0 * ids_.data_rows / size_.lanes);
    // Every epoch deals a worker other rows, which it keeps too.
    const double kept = std::min(1.0, job_.trainer.epochs * own_lanes_ / size_.lanes);
    return own_lanes_ * (window * row + kBatchesAhead * batch_ * (row + cells * kPlanBytes)) +
           (job_.data.in_memory ? kept * ids_.data_rows * row : 0);
  }

  const Job& job_;
  const ClusterSize& size_;
  const IdCensus& ids_;
  const graph::Schedule schedule_{*job_.graph, job_.strategy.passes, backend::cpu_device()};
  const bool sync_;
  const size_t ranks_;
  const size_t hosts_;
  const double batch_;
  const double own_lanes_;
  double dense_share_ = 0;
  double own_subtrees_ = 0;
  double all_subtrees_ = 0;
  double id_bytes_ = 0;  // Of a batch, as is the next.
  double row_bytes_ = 0;
  double table_bytes_ = 0;
  const double copies_ = std::min<double>(job_.cluster.replication_factor, hosts_);
  DenseBytes sharded_;
  DenseBytes replicated_;
};

std::string describe_ids(const IdCensus& ids) {
  double in_batch = 0;
  for (const IdCensus::Table& table : ids.tables) in_batch += table.in_batch;
  const std::string source =
      ids.sampled_rows == 0 ? "at most" : "going by " + counted(ids.sampled_rows, "row");
  return fmt::format("estimates for {} table rows, and {} distinct ids in a batch, {}:",
                     roughly(ids.table_rows()), roughly(in_batch), source);
}

}  // namespace

uint64_t usable_memory() {
  return std::min(Cgroup().memory_limit().value_or(UINT64_MAX), physical_memory());
}

void check_memory(const Job& job, const ClusterSize& size, uint64_t data_rows) {
  IdCensus ids = IdCensus::at_worst(job.layout, 1);
  ids.data_rows = data_rows;
  const auto [dense, activations] = Estimate(job, size, ids).least_bytes();
  const auto limit = static_cast<double>(usable_memory());
  if (dense + activations <= limit) return;
  const auto weight = [](const Parameter& p) {
    return p.sparse || p.home == Home::kElsewhere ? 0 : p.size();
  };
  const Parameter& largest = *std::ranges::max_element(job.layout.parameters, {}, weight);
  const graph::Node& widest = *std::ranges::max_element(
      job.graph->nodes(), {}, [](const graph::Node& node) { return node.shape.width; });
  throw InputError(
      "the model does not fit: a worker needs at least {}, and this host has {}; {}",
      bytes_text(dense + activations), bytes_text(limit),
      dense > activations
          ? fmt::format("{} is for dense parameters, of which {} [{}] is the largest; make the "
                        "layers narrower, or share them out over {}",
                        bytes_text(dense), quote(largest.name), fmt::join(largest.shape, " x "),
                        size.stages > 1 ? "more stages" : "workers with strategy.mode: pipeline")
          : fmt::format("{} is for activations, of which {} {} is the widest; lower the batch "
                        "size, or set strategy.recompute or strategy.gradient_merge",
                        bytes_text(activations), quote(widest.name), widest.shape.describe()));
}

std::pair<Needs, Needs> estimate_needs(const Job& job, const ClusterSize& size,
                                       const IdCensus& ids) {
  Estimate estimate(job, size, ids);
  estimate.place_blocks();
  return {estimate.worker(), size.servers > 0 ? estimate.server() : Needs()};
}

std::vector<std::string> describe_needs(const Job& job, const ClusterSize& size,
                                        const IdCensus& ids) {
  Estimate estimate(job, size, ids);
  estimate.place_blocks();
  std::vector<std::string> lines{ids.tables.empty() ? "estimates:" : describe_ids(ids)};
  double busiest = 0;
  const char* bound = "";
  const auto add = [&](const char* role, const Needs& needs, bool knows_memory) {
    std::string line = knows_memory ? bytes_text(needs.memory) + " of memory"
                                    : "memory is not estimated with a GPU";
    const double traffic = std::max(needs.sent, needs.received);
    if (traffic > 0) {
      line += fmt::format("; a step sends {} and receives {}", bytes_text(needs.sent),
                          bytes_text(needs.received));
    }
    lines.push_back(fmt::format("  {:<7}  {}", role, line));
    if (traffic > busiest) bound = role;
    busiest = std::max(busiest, traffic);
  };
  add("worker", estimate.worker(), !size.on_gpus);
  if (size.servers > 0 && size.stage == 0) add("pserver", estimate.server(), true);
  if (!job.cluster.spill_dir.empty())
    lines.push_back(
        fmt::format("  these leave out {} of table rows, which fill what memory is left and then "
                    "cluster.spill_dir",
                    bytes_text(estimate.table_bytes())));
  if (job.strategy.exchange.is_geo() || job.strategy.exchange.shares_weights())
    lines.emplace_back(
        "  these are for a push of each batch, and leave out queues, merges and geo's windows");
  if (busiest == 0) return lines;
  if (const char* field = job.strategy.step.lane_field())
    lines.push_back(fmt::format("  this traffic is that of the allreduce, which {} cuts", field));
  lines.push_back(
      fmt::format("  at 10 Gbit/s for each node, a {}'s link is full at {} examples a second",
                  bound, roughly(estimate.examples_per_step() * kLinkBytesPerSecond / busiest)));
  return lines;
}

}  // namespace flotilla::roles
