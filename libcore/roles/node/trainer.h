#pragma once

#include <memory>

#include "checkpoint/part_writer.h"
#include "collective/mesh.h"
#include "roles/node/work.h"
#include "roles/node/worker_device.h"
#include "train/dumper.h"
#include "train/errand.h"
#include "train/lane_state.h"
#include "train/profiler.h"
#include "train/workplace.h"

namespace flotilla::roles {

// Whether the one worker of a fixed cluster with no pservers keeps every parameter on its GPU.
bool keeps_all_on_gpu(const Assignment& own, const WorkerDevice& device);

// Sets the variables that NCCL reads, before its first use. Throws InputError if it would listen
// unprotected.
void configure_nccl(const Assignment& own, bool shares_gpus);

// A worker that has had lanes: its device and its replica, which last, and for each formation its
// ties to shards and to other workers.
class Trainer {
 public:
  // In a pipeline it is that of one stage.
  Trainer(Assignment& own, const WorkerDevice& device, const wire::StartT& first);
  bool suits(const wire::StartT& start) const;
  const Job& job() const { return job_; }

  // Returns once the replica is up to date. `mesh` is null on a GPU and on a lone worker.
  void start(const wire::StartT& start, const optim::Horizon& horizon,
             const table::Calendar& calendar, collective::Mesh* mesh);
  // Cuts the ties, which nothing may still be using.
  void halt();
  const train::Workplace& workplace() const { return *workplace_; }
  size_t gpu() const { return gpu_; }

  // These three are of the replica. The first is null if there is none that is whole.
  std::unique_ptr<wire::HoldingT> holding() const;
  void snapshot(const wire::SnapshotT& task);
  std::unique_ptr<wire::SavedPartT> save(const wire::SaveT& task);
  // Over all formations.
  Counters counters() const;

 private:
  void start_watching(const wire::StartT& start, const data::Ledger& ledger);
  void make_replica(const wire::StartT& start);
  void load_replica(const wire::StartT& start);
  void load_lanes(const wire::StartT& start);
  collective::StageLinks::Place place_of(const wire::StartT& start) const;
  void join_ranks(collective::Mesh* mesh, const wire::StartT& start);
  void share_replica(const wire::StartT& start, const data::Ledger& ledger);
  table::Store make_store(bool has_state = false) const;
  void count_ties(Counters& sums) const;

  Assignment& own_;
  const graph::Staging staging_;
  const size_t stage_;
  const Job job_;
  const WorkerDevice& choice_;
  const size_t gpu_;
  const Layout layout_;
  const optim::Program program_;  // Of the replica and the shards.
  std::unique_ptr<backend::Device> device_;
  const graph::Schedule training_;
  const graph::Schedule evaluating_;
  std::unique_ptr<train::Replica> replica_;
  std::unique_ptr<train::LaneState> lane_state_;
  uint64_t replica_formation_ = 0;  // 0 while it is not whole.
  std::unique_ptr<checkpoint::PartWriter> writer_;
  Counters past_;

  std::unique_ptr<ps::Client> client_;
  std::unique_ptr<ps::Client> puller_;
  std::unique_ptr<train::Dumper> dumper_;
  std::unique_ptr<train::Profiler> profiler_;
  std::unique_ptr<backend::Fabric> nccl_;
  std::unique_ptr<collective::StageLinks> stages_;
  std::unique_ptr<collective::Reducer> reducer_;
  std::unique_ptr<train::Accelerators> accelerators_;
  std::unique_ptr<train::Workplace> workplace_;
};

}  // namespace flotilla::roles
