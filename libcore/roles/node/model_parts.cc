#include "roles/node/model_parts.h"

#include "base/log.h"
#include "base/resources.h"
#include "cluster/placement.h"
#include "roles/run/first_model.h"

namespace flotilla::roles {

// Only the nodes that hold parameters need to see it, and they report what is wrong when they load.
void describe_first_model(const Job& job, wire::ReadyT& ready) try {
  if (job.trainer.init_from.empty()) return;
  const FirstModel model(job);
  ready.first_notes = model.describe();
  ready.first_updates = model.updates();
  ready.first_mark = model.mark();
} catch (const InputError&) {
  ready.first_mark.clear();
}

void load_part(Assignment& own, table::Store& store, wire::Origin origin, const std::string& mark) {
  if (origin == wire::Origin::Model) {
    const OutputRoute::Way output = own.output.way();
    return checkpoint::SavedModel(output.model(), own.pulse, output.storage).load(store, own.pulse);
  }
  if (!own.job.trainer.init_from.empty()) {
    const FirstModel model(own.job);
    if (model.mark() != mark)
      throw InputError(
          "trainer.init_from: {} is not the same for all nodes, or has changed since they started; "
          "name one model or checkpoint",
          own.job.trainer.init_from[0]);
    model.load(store, own.pulse);
  }
  if (!store.has_tables()) return;
  for (const std::string& line : load_pretrained(own.job, &store, own.pulse)) log::info("{}", line);
}

std::unique_ptr<wire::SavedPartT> save_part(Assignment& own, table::Store& store,
                                            const wire::SaveT& task) {
  const OutputRoute::Way output = own.output.way();
  const table::ShardSet shards = cluster::unpack_set(task.shards);
  const bool is_delta = task.is_delta && store.has_tables();
  if (is_delta && store.expired_in(task.period) == nullptr)
    return std::make_unique<wire::SavedPartT>(
        wire::SavedPartT{.number = task.part, .lacks_changes = true});
  const checkpoint::Part part = checkpoint::save_part(
      store, shards.any() ? shards : ~shards, output.folder / task.folder, task.part, own.pulse,
      *output.storage, is_delta ? std::optional(task.period) : std::nullopt);
  return std::make_unique<wire::SavedPartT>(wire::SavedPartT{.number = task.part,
                                                             .bytes = part.tables.bytes,
                                                             .checksum = part.tables.checksum,
                                                             .digest_low = part.digest.low,
                                                             .digest_high = part.digest.high,
                                                             .table_rows = part.table_rows});
}

void read_checkpoint(
    Assignment& own, const std::string& name,
    const std::function<bool(const checkpoint::PartFile&)>& is_wanted,
    const table::ShardSet& shards,
    const std::function<void(const table::Piece&, const table::ShardSet&)>& visit) {
  const OutputRoute::Way output = own.output.way();
  const Path folder = output.checkpoints() / name;
  const checkpoint::Manifest manifest = checkpoint::Manifest::read(folder, *output.storage);
  if (!std::ranges::equal(manifest.parameters, own.job.layout.parameters, {}, {},
                          &Parameter::name)) {
    throw InputError("{} has the parameters of another model; remove it", folder.string());
  }
  checkpoint::read_checkpoint(folder, is_wanted, shards, own.pulse, visit, *output.storage);
}

std::unique_ptr<checkpoint::PartWriter> write_checkpoint(Assignment& own,
                                                         const wire::SnapshotT& task,
                                                         uint64_t bytes, bool is_delta) {
  const auto on_end = [&own, task, is_delta](const checkpoint::PartFile& part,
                                             const std::string& error) {
    own.tell(cluster::message(wire::SavedT{.folder = task.folder,
                                           .part = task.part,
                                           .bytes = part.sum.bytes,
                                           .checksum = part.sum.checksum,
                                           .has_rows = part.has_rows,
                                           .has_blocks = part.has_blocks,
                                           .error = error,
                                           .is_delta = is_delta}));
  };
  const auto on_written = [&own](uint64_t count) {
    own.tally.update([&](wire::ProgressT& progress) { progress.saved_bytes += count; });
    own.pulse.tick();
  };
  const OutputRoute::Way output = own.output.way();
  // What a step would change may have to wait in memory for the disk, up to an eighth of all.
  const uint64_t room =
      std::min(bytes / 8, MemoryRoom::now(Cgroup(), own.job.cluster.own_memory_limit()).left / 4);
  return std::make_unique<checkpoint::PartWriter>(checkpoint::PartWriter::Options{
      checkpoint::part_path(output.checkpoints() / task.folder, task.part), room,
      own.job.cluster.progress_timeout / 2, on_written, on_end, output.storage});
}

}  // namespace flotilla::roles
