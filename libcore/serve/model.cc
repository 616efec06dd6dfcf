#include "serve/model.h"

namespace flotilla::serve {
namespace {

// A link such as `latest`, anywhere in the path, may move while the model is being read.
Path settled(const Path& folder) {
  std::error_code error;
  const Path target = canonical(folder, error);
  return error ? folder : target;
}

}  // namespace

config::Value without_commands(config::Value job) {
  if (job["data"].is_null()) return job;
  for (const char* key : {"pipe_command", "list_command", "max_bad_rows", "max_bad_fraction"})
    job.entry("data").take(key);
  return job;
}

Model::Model(const Path& folder, Pulse& pulse, const Model* earlier)
    : saved_(settled(folder), pulse, local_storage(),
             earlier != nullptr ? &earlier->saved_ : nullptr),
      job_(without_commands(roles::load_stored_job(saved_.job_file()))),
      dense_(saved_.read_dense(job_.layout)),
      tables_(saved_, job_.layout, pulse, earlier != nullptr ? &earlier->tables_ : nullptr) {}

const graph::Graph& Model::graph() const {
  if (job_.trainer.own_loop)
    throw InputError(
        "{} has the parameters of a program with its own loop, and no network to score with; "
        "`worker export` writes its tables",
        manifest().folder.string());
  return *job_.graph;
}

Forward::Forward(const Model& model, const graph::Schedule& schedule)
    : model_(model),
      keys_(model.job().layout, shards_),
      executor_(schedule, backend::cpu_device()) {}

ConstMatrix Forward::run(const data::Examples& examples) {
  keys_.build(examples.size, examples.ids.data(), examples.present.data(), examples.all_items(),
              examples.item_ids.data());
  rows_.reset_to_zeros(keys_.row_floats());
  model_.tables().read_rows(keys_.keys(0), rows_.data() + keys_.rows_start(0));
  executor_.run({.examples = examples.size,
                 .dense_input = examples.dense.data(),
                 .cells = {.places = keys_.places(),
                           .items = examples.items.data(),
                           .item_count = examples.item_count()},
                 .weights = model_.dense().data(),
                 .rows = rows_.data()});
  return executor_.output();
}

}  // namespace flotilla::serve
