#pragma once

#include <memory>

#include "collective/mesh.h"
#include "roles/work.h"
#include "roles/worker_device.h"
#include "train/workplace.h"

namespace flotilla::roles {

// Whether the one worker of a cluster with no pservers keeps every parameter on its GPU.
bool keeps_all_on_gpu(const Assignment& own, const WorkerDevice& device);

// Sets the variables that NCCL reads, before its first use. Throws InputError if it would listen
// unprotected.
void configure_nccl(const Assignment& own, bool shares_gpus);

// A worker that has lanes: its device, its replica, and its ties to shards and to other workers.
class Trainer {
 public:
  // Returns once the replica has its first weights. `mesh` is null on a GPU and on a lone worker.
  Trainer(Assignment& own, const WorkerDevice& device, collective::Mesh* mesh,
          const wire::StartT& start);

  const train::Workplace& workplace() const { return workplace_; }
  // The part of the model that lives on workers. Null unless this is the rank that saves it.
  std::unique_ptr<wire::SavedPartT> save();
  Counters counters() const;

 private:
  void connect_to_shards(const wire::StartT& start);
  void make_replica(const WorkerDevice& device, const wire::StartT& start);
  void join_ranks(const WorkerDevice& device, collective::Mesh* mesh, const wire::StartT& start);
  table::Store make_store() const;

  Assignment& own_;
  const Job& job_;
  const size_t rank_;
  const size_t part_;
  Layout layout_;
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<ps::Client> client_;
  std::unique_ptr<train::Replica> replica_;
  std::unique_ptr<backend::Fabric> nccl_;
  std::unique_ptr<collective::Reducer> reducer_;
  train::Workplace workplace_;
};

}  // namespace flotilla::roles
