// The whole description of a job, checked and with its model built.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/options.h"
#include "cluster/options.h"
#include "data/passes.h"
#include "graph/graph.h"
#include "graph/presets.h"
#include "roles/job/parameter_rules.h"
#include "roles/job/publish_options.h"
#include "roles/job/strategy.h"
#include "table/policy.h"
#include "train/evaluation_options.h"
#include "train/options.h"

namespace flotilla::roles {

// What a command line says of the job.
struct JobArguments {
  // The files merged in order, then the settings, and then the assignments.
  config::Value load() const;

  std::vector<std::string> files;
  std::vector<std::string> assignments;
  std::string output;
  std::vector<std::string> settings;  // Assignments that variables make.
};

struct JobOptions {
  void declare(config::Section& section);
  config::Value write(config::Scope scope = config::Scope::kAll) const;
  // Whether the training data is dated.
  bool has_passes() const;
  // Whether the cluster has yet to settle some of it: its strategy, or a program's parameters.
  bool is_open() const { return strategy.is_auto || (trainer.own_loop && declared.is_null()); }

  Strategy strategy;
  data::DataOptions data;
  graph::ModelOptions model;
  config::Value declared;
  optim::Optimizer optimizer;
  config::Value parameters;
  config::Value tables;
  train::TrainerOptions trainer;
  train::EvaluationOptions evaluation;
  checkpoint::CheckpointOptions checkpoint;
  cluster::ClusterOptions cluster;
  data::PassOptions passes;
  PublishOptions publish;
};

struct Job : JobOptions {
  // Both throw an InputError that points at the value which is wrong.
  explicit Job(const config::Value& source);
  static Job load(const JobArguments& arguments) { return Job(load_source(arguments)); }
  static config::Value load_source(const JobArguments& arguments);

  // Throws InputError unless a cluster of this size can run it.
  void check_cluster(size_t workers, size_t servers) const;
  // Accelerators count among those workers.
  void check_accelerators(size_t count) const;

  // Whether the saved model has averages in place of some weights.
  bool averages() const;
  bool evaluates() const { return !data.eval.empty() || data.holds_out(); }
  // One checkpoint in so many is whole.
  uint64_t full_every() const;
  checkpoint::Retention retention() const;
  bool tracks_changes() const { return has_passes() || full_every() > 1; }
  bool shrinks() const;
  // Whether its tables need more than a GPU's can do.
  bool needs_host_tables() const;
  // The first of a table's columns.
  data::Feature feature_of(size_t table) const;

  // As `write`, with the preset replaced by its layers.
  config::Value write_layers(config::Scope scope = config::Scope::kAll) const;
  // The YAML that a saved model needs to turn rows into scores. `fit` is as `data::fit_text` has
  // it.
  std::string scoring_yaml(const std::string& fit) const;
  // A short hash of what affects the model.
  std::string hash() const;
  // The first thing in which two jobs differ. Two spellings of one model do not.
  std::optional<config::Difference> difference(const Job& other, config::Scope scope) const;

  bool sets_verbatim = false;  // If not, it may take that over from what it goes on from.
  std::shared_ptr<const graph::Graph> graph;
  Layout layout;                             // The graph's, with the job's initializers and homes.
  graph::Staging staging;                    // Of a pipeline that is cut by hand.
  std::vector<optim::Optimizer> optimizers;  // For each parameter.
  std::vector<table::Policy> policies;       // For each table.
  std::vector<Pretrained> pretrained;
};

// The job of a model or of a run. One that does not say how it spells categories took them
// verbatim.
config::Value load_stored_job(const std::string& file);

// The reference page of the job file, in Markdown.
std::string job_reference();

}  // namespace flotilla::roles
