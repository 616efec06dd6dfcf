#include "roles/model_parts.h"

#include "base/resources.h"
#include "cluster/placement.h"
#include "data/fit.h"

namespace flotilla::roles {

config::Value meaning_of(const Job& job) {
  const config::Value all = job.write();
  config::Value meaning;
  for (const char* key : {"dense", "sparse", "dense_transform", "features", "verbatim"})
    meaning.entry("data").set(key, all["data"][key]);
  for (const data::LabelOptions& task : job.data.tasks) {
    const std::string own =
        job.data.tasks.size() > 1 ? "labels." + task.name.value_or(task.column) : "label";
    meaning.entry("data").entry(own).set("classes", config::encode(task.classes));
  }
  return meaning;
}

checkpoint::SavedModel open_first_model(const Job& job, Pulse& pulse) {
  checkpoint::SavedModel model(job.trainer.init_from.at(0), pulse);
  const Job saved(load_stored_job(model.job_file()));
  Job fitted = job;
  fitted.data = data::with_fit(job.data, data::fit_text(saved.data));
  if (const auto change = config::first_difference(meaning_of(fitted), meaning_of(saved))) {
    throw InputError("trainer.init_from: {} is {} here, but {} in {}; give the job the same",
                     change->key, change->left, change->right, model.job_file().string());
  }
  model.check_parameters(job.layout);
  return model;
}

std::string first_fit(const Job& job, Pulse& pulse) {
  return job.trainer.init_from.empty()
             ? ""
             : data::fit_text(Job(load_stored_job(open_first_model(job, pulse).job_file())).data);
}

void load_part(Assignment& own, table::Store& store, wire::Origin origin) {
  if (origin == wire::Origin::Model) {
    const OutputRoute::Way output = own.output.way();
    checkpoint::SavedModel(output.model(), own.pulse, output.storage).load(store, own.pulse);
  } else if (!own.job.trainer.init_from.empty()) {
    open_first_model(own.job, own.pulse).load(store, own.pulse);
  }
}

std::unique_ptr<wire::SavedPartT> save_part(Assignment& own, table::Store& store,
                                            const wire::SaveT& task) {
  const OutputRoute::Way output = own.output.way();
  const table::ShardSet shards = cluster::unpack_set(task.shards);
  const checkpoint::Part part =
      checkpoint::save_part(store, shards.any() ? shards : ~shards, output.folder / task.folder,
                            task.part, own.pulse, *output.storage);
  return std::make_unique<wire::SavedPartT>(wire::SavedPartT{.number = task.part,
                                                             .bytes = part.tables.bytes,
                                                             .checksum = part.tables.checksum,
                                                             .digest_low = part.digest.low,
                                                             .digest_high = part.digest.high,
                                                             .table_rows = part.table_rows});
}

void read_checkpoint(Assignment& own, const std::string& name,
                     const std::function<bool(const checkpoint::PartFile&)>& is_wanted,
                     const std::function<void(const table::Piece&)>& visit) {
  const OutputRoute::Way output = own.output.way();
  const Path folder = output.checkpoints() / name;
  const checkpoint::Manifest manifest = checkpoint::Manifest::read(folder, *output.storage);
  if (!std::ranges::equal(manifest.parameters, own.job.layout.parameters, {}, {},
                          &Parameter::name)) {
    throw InputError("{} has the parameters of another model; remove it", folder.string());
  }
  for (size_t part = 0; part < manifest.parts.size(); ++part) {
    if (is_wanted(manifest.parts[part]))
      checkpoint::read_part(folder, manifest, part, own.pulse, visit, *output.storage);
  }
}

std::unique_ptr<checkpoint::PartWriter> write_checkpoint(Assignment& own,
                                                         const wire::SnapshotT& task,
                                                         uint64_t bytes) {
  const auto on_end = [&own, task](const checkpoint::PartFile& part, const std::string& error) {
    own.tell(cluster::message(wire::SavedT{.folder = task.folder,
                                           .part = task.part,
                                           .bytes = part.sum.bytes,
                                           .checksum = part.sum.checksum,
                                           .has_rows = part.has_rows,
                                           .has_blocks = part.has_blocks,
                                           .error = error}));
  };
  const auto on_written = [&own](uint64_t count) {
    own.tally.update([&](wire::ProgressT& progress) { progress.saved_bytes += count; });
    own.pulse.tick();
  };
  const OutputRoute::Way output = own.output.way();
  // What a step would change may have to wait in memory for the disk, up to an eighth of all.
  const uint64_t room = std::min(bytes / 8, Cgroup().memory_left().value_or(UINT64_MAX) / 4);
  return std::make_unique<checkpoint::PartWriter>(checkpoint::PartWriter::Options{
      checkpoint::part_path(output.checkpoints() / task.folder, task.part), room,
      own.job.cluster.progress_timeout / 2, on_written, on_end, output.storage});
}

}  // namespace flotilla::roles
