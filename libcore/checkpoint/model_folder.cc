#include "checkpoint/model_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.h"
#include "table/exports.h"

namespace flotilla::checkpoint {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

std::string tables_file(size_t rank) {
  return fmt::format("tables-{}.safetensors", rank);
}

std::string blocks_file(size_t rank) {
  return fmt::format("blocks-{}.safetensors", rank);
}

std::string block_tensor(const Layout& layout, const table::Block& block) {
  return fmt::format("{}@{}", layout.parameters[block.parameter].name, block.offset);
}

// Checks runs of weights, and adds each to the part's digest.
class WeightSink {
 public:
  WeightSink(const backend::HostDevice& device, Digest& digest, Pulse& pulse)
      : device_(device), digest_(digest), pulse_(pulse) {}

  // `runs` holds a run of weights for each of `ids`, all of one length.
  void add(const Parameter& parameter, std::span<const uint64_t> ids, std::span<const float> runs) {
    if (!device_.all_finite(runs)) {
      throw InputError("the last step left NaN or infinity in {}; lower optimizer.learning_rate",
                       quote(parameter.name));
    }
    const uint64_t name = hash_text(parameter.name);
    const size_t length = runs.size() / ids.size();
    for (size_t i = 0; i < ids.size(); ++i) {
      digest_.add(draw(name, ids[i]), std::as_bytes(runs.subspan(i * length, length)));
    }
    pulse_.beat();
  }

 private:
  const backend::HostDevice& device_;
  Digest& digest_;
  Pulse& pulse_;
};

void save_blocks(table::Store& store, const table::ShardSet& shards, const Path& path,
                 const Storage& storage, WeightSink& sink) {
  std::vector<TensorInfo> tensors;
  for (const table::Block& block : store.dense().blocks()) {
    if (!shards[block.shard]) continue;
    tensors.push_back({block_tensor(store.layout(), block), Type::kF32, {block.size}});
  }
  TensorWriter file(path, tensors, storage);
  table::Exports exports(store);
  for (size_t b = 0; b < store.dense().blocks().size(); ++b) {
    const table::Block& block = store.dense().blocks()[b];
    if (!shards[block.shard]) continue;
    const uint64_t id = block.offset;
    const std::span<const float> weights = exports.block(b);
    sink.add(store.layout().parameters[block.parameter], {&id, 1}, weights);
    file.append(std::as_bytes(weights));
  }
  file.finish();
}

// The rows of some shards, or those that one period has changed.
struct Selection {
  // Calls `write(ids, weights)` for some rows at a time, with the weights of any one parameter.
  template <class Write>
  void for_rows(size_t table, std::optional<size_t> parameter, const Write& write) const {
    const size_t width = parameter ? store.layout().parameters[*parameter].size() : 0;
    std::vector<uint64_t> ids(std::min(kRowsAtOnce, store.row_count(table)));
    std::vector<float> weights(ids.size() * width);
    size_t count = 0;
    const auto flush = [&] {
      if (count > 0) write(std::span(ids).first(count), std::span(weights).first(count * width));
      count = 0;
      pulse.beat();
    };
    const auto take = [&](uint64_t id, const float* row) {
      ids[count] = id;
      if (parameter) exports.read_row(*parameter, row, {&weights[count * width], width});
      if (++count == ids.size()) flush();
    };
    store.for_each_row(table, take, shards, period);
    flush();
  }

  size_t count(size_t table) const {
    size_t rows = period ? 0 : store.row_count(table, shards);
    if (period) for_rows(table, {}, [&](auto ids, auto /*weights*/) { rows += ids.size(); });
    return rows;
  }

  std::vector<uint64_t> removed(size_t table) const {
    std::vector<uint64_t> ids = period ? store.expired_in(*period)->at(table) : decltype(ids)();
    std::erase_if(ids, [&](uint64_t id) { return !shards[table::shard_of(id)]; });
    return ids;
  }

  const table::Store& store;
  const table::Exports& exports;
  table::ShardSet shards;
  std::optional<uint64_t> period;
  Pulse& pulse;
};

// All the ids come first, which keeps every tensor aligned.
FileSum save_tables(const Selection& rows, const Path& path, const Storage& storage,
                    WeightSink& sink) {
  const Layout& layout = rows.store.layout();
  std::vector<TensorInfo> tensors;
  std::vector<size_t> counts(layout.tables.size());
  for (size_t t = 0; t < layout.tables.size(); ++t) {
    tensors.push_back({ids_tensor(layout.tables[t]), Type::kU64, {counts[t] = rows.count(t)}});
    if (rows.period)
      tensors.push_back({removed_tensor(layout.tables[t]), Type::kU64, {rows.removed(t).size()}});
  }
  for (const Parameter& p : layout.parameters) {
    if (p.sparse) tensors.push_back({p.name, Type::kF32, {counts[p.table], p.shape[0]}});
  }
  TensorWriter file(path, tensors, storage);
  for (size_t t = 0; t < layout.tables.size(); ++t) {
    rows.for_rows(t, {}, [&](auto ids, auto /*weights*/) { file.append(std::as_bytes(ids)); });
    if (const std::vector<uint64_t> removed = rows.removed(t); !removed.empty())
      file.append(std::as_bytes(std::span(removed)));
  }
  Selection all = rows;
  all.period.reset();
  for (size_t number = 0; number < layout.parameters.size(); ++number) {
    const Parameter& p = layout.parameters[number];
    if (!p.sparse) continue;
    const auto write = [&](auto /*ids*/, auto weights) { file.append(std::as_bytes(weights)); };
    all.for_rows(p.table, number, [&](auto ids, auto weights) {
      sink.add(p, ids, weights);
      if (!rows.period) write(ids, weights);
    });
    if (rows.period) rows.for_rows(p.table, number, write);
  }
  return file.finish();
}

FileSum join_blocks(const Path& staging, const Layout& layout, size_t parts, Pulse& pulse) {
  std::vector<TensorReader> sources;
  for (size_t rank = 0; rank < parts; ++rank) sources.emplace_back(staging / blocks_file(rank));
  std::vector<TensorInfo> tensors;
  for (const Parameter& p : layout.parameters) {
    if (!p.sparse) tensors.push_back({p.name, Type::kF32, p.shape});
  }
  TensorWriter file(staging / kModelDense, tensors);
  std::vector<float> weights;
  for (const table::Block& block :
       table::dense_blocks(layout, table::ShardSet().set(), std::nullopt)) {
    const std::string name = block_tensor(layout, block);
    const auto source = std::find_if(sources.begin(), sources.end(),
                                     [&](const TensorReader& reader) { return reader.has(name); });
    if (source == sources.end()) throw Error("no pserver saved the block {}", quote(name));
    weights.resize(block.size);
    source->read(name, 0, weights);
    file.append(std::as_bytes(std::span(weights)));
    pulse.beat();
  }
  FileSum sum = file.finish();
  for (size_t rank = 0; rank < parts; ++rank) fs::remove(staging / blocks_file(rank));
  return sum;
}

}  // namespace

FileSum sum_file(const Path& path, const Storage& storage, Pulse& pulse) {
  const std::unique_ptr<Storage::Source> file = storage.open(path);
  const uint64_t bytes = file->size();
  Checksum checksum;
  std::vector<std::byte> piece;
  for (uint64_t at = 0; at < bytes; at += piece.size()) {
    piece.resize(std::min<uint64_t>(1 << 20, bytes - at));
    file->read_at(at, piece);
    checksum.add(piece);
    pulse.beat();
  }
  return {bytes, checksum.hex()};
}

Part save_part(table::Store& store, const table::ShardSet& shards, const Path& staging, size_t rank,
               Pulse& pulse, const Storage& storage, std::optional<uint64_t> period) {
  Part part;
  WeightSink sink(store.device(), part.digest, pulse);
  save_blocks(store, shards, staging / blocks_file(rank), storage, sink);
  if (store.has_tables())
    part.tables = save_tables({store, table::Exports(store), shards, period, pulse},
                              staging / tables_file(rank), storage, sink);
  part.table_rows = store.rows_in(shards);
  return part;
}

void commit_model(const Path& staging, const Path& folder, const Layout& layout,
                  const std::string& job, const std::vector<Part>& parts, Pulse& pulse,
                  const Edition& edition) {
  Json files = Json::array();
  const auto list = [&](const std::string& name, const FileSum& sum) {
    files.push_back({{"name", name}, {"bytes", sum.bytes}, {"xxh3", sum.checksum}});
  };
  write_file_atomically(staging / kModelJob, job);
  list(kModelJob, sum_file(staging / kModelJob, *local_storage(), pulse));
  list(kModelDense, join_blocks(staging, layout, parts.size(), pulse));
  Digest digest;
  uint64_t table_rows = 0;
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    if (parts[rank].tables.bytes > 0) list(tables_file(rank), parts[rank].tables);
    digest.add(parts[rank].digest);
    table_rows += parts[rank].table_rows;
  }
  Json parameters = Json::array();
  for (const Parameter& p : layout.parameters) {
    parameters.push_back(
        {{"name", p.name}, {"kind", p.sparse ? "sparse" : "dense"}, {"shape", p.shape}});
    if (p.sparse) parameters.back()["table"] = layout.tables[p.table].name;
  }
  Json manifest{{"format", edition.base.empty() ? kModelFormat : kDeltaFormat},
                {"version", kModelVersion},
                {"digest", digest.hex()},
                {"table_rows", table_rows},
                {"parameters", parameters},
                {"files", files}};
  if (!edition.pass.empty()) manifest["pass"] = edition.pass;
  if (!edition.base.empty())
    manifest["base"] = {
        {"pass", edition.base}, {"digest", edition.base_digest}, {"depth", edition.depth}};
  write_file_atomically(staging / kModelManifest, manifest.dump(2) + "\n");
  rename_durably(staging, folder);
}

void copy_model(const Path& folder, const Path& copy, Pulse& pulse) {
  make_folder(copy);
  for (const auto& entry : fs::directory_iterator(folder)) {
    const Path target = copy / entry.path().filename();
    std::error_code error;
    fs::create_hard_link(entry, target, error);
    if (error && !fs::copy_file(entry, target, error))
      throw_file_error("write", target, error.value());
    File::open(target).sync();
    pulse.beat();
  }
  File::open(copy).sync();
}

}  // namespace flotilla::checkpoint
