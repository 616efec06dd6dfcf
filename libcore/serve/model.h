#pragma once

#include <string>

#include "checkpoint/mapped_tables.h"
#include "data/examples.h"
#include "graph/executor.h"
#include "ps/key_plan.h"
#include "roles/job/job.h"

namespace flotilla::serve {

// One version of a saved model, with its tables mapped from disk. It never changes.
class Model {
 public:
  // Throws InputError if it is missing or damaged. `earlier` saves it some work.
  Model(const Path& folder, Pulse& pulse, const Model* earlier = nullptr);

  const checkpoint::ModelManifest& manifest() const { return saved_.manifest(); }
  // As it was stored, less the keys that would run a command or skip a row.
  const roles::Job& job() const { return job_; }
  // Throws InputError if the network was a program's own.
  const graph::Graph& graph() const;
  std::span<const float> dense() const { return dense_.span(); }
  const checkpoint::MappedTables& tables() const { return tables_; }

 private:
  const checkpoint::SavedModel saved_;
  const roles::Job job_;
  const Buffer<float> dense_;
  const checkpoint::MappedTables tables_;
};

// Takes those keys out of a stored job.
config::Value without_commands(config::Value job);

// The forward pass on the CPU. Each thread needs its own.
class Forward {
 public:
  // Both must outlive it.
  Forward(const Model& model, const graph::Schedule& schedule);

  // The outputs last until the next call.
  ConstMatrix run(const data::Examples& examples);

 private:
  const Model& model_;
  const cluster::ShardMap shards_ = cluster::ShardMap::even(1);
  ps::KeyPlan keys_;
  graph::Executor executor_;
  Buffer<float> rows_;
};

}  // namespace flotilla::serve
