#include "checkpoint/model_folder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.h"
#include "table/exports.h"

namespace flotilla::checkpoint {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kFormat = "flotilla-model";
constexpr const char* kManifest = "manifest.json";
constexpr const char* kJob = "job.yaml";
constexpr const char* kDense = "dense.safetensors";
constexpr size_t kMaxManifestBytes = size_t{64} << 20;
constexpr size_t kRowsAtOnce = 4096;

std::string tables_file(size_t rank) {
  return fmt::format("tables-{}.safetensors", rank);
}

std::string blocks_file(size_t rank) {
  return fmt::format("blocks-{}.safetensors", rank);
}

std::string ids_tensor(const TableLayout& table) {
  return "ids:" + table.name;
}

std::string block_tensor(const Layout& layout, const table::Block& block) {
  return fmt::format("{}@{}", layout.parameters[block.parameter].name, block.offset);
}

// Writes runs of weights, and adds each to the part's digest.
class WeightSink {
 public:
  WeightSink(const backend::HostDevice& device, Digest& digest, Pulse& pulse)
      : device_(device), digest_(digest), pulse_(pulse) {}

  // `runs` holds a run of weights for each of `ids`, all of one length.
  void write(TensorWriter& file, const Parameter& parameter, std::span<const uint64_t> ids,
             std::span<const float> runs) {
    if (!device_.all_finite(runs)) {
      throw InputError("the last step left NaN or infinity in {}; lower optimizer.learning_rate",
                       quote(parameter.name));
    }
    const uint64_t name = hash_text(parameter.name);
    const size_t length = runs.size() / ids.size();
    for (size_t i = 0; i < ids.size(); ++i) {
      digest_.add(draw(name, ids[i]), std::as_bytes(runs.subspan(i * length, length)));
    }
    file.append(std::as_bytes(runs));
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
    sink.write(file, store.layout().parameters[block.parameter], {&id, 1}, exports.block(b));
  }
  file.finish();
}

// Calls `write(ids, weights)` for some rows at a time, with the `width` that `read(row, out)`
// gives.
template <class Read, class Write>
void for_rows(const table::Store& store, const table::ShardSet& shards, size_t table, size_t width,
              const Read& read, const Write& write) {
  std::vector<uint64_t> ids(std::min(kRowsAtOnce, store.row_count(table)));
  std::vector<float> weights(ids.size() * width);
  size_t count = 0;
  const auto flush = [&] {
    if (count > 0) write(std::span(ids).first(count), std::span(weights).first(count * width));
    count = 0;
  };
  store.for_each_row(table, [&](uint64_t id, const float* row) {
    if (!shards[table::shard_of(id)]) return;
    ids[count] = id;
    read(row, std::span(weights).subspan(count * width, width));
    if (++count == ids.size()) flush();
  });
  flush();
}

// All the ids come first, which keeps every tensor aligned.
FileSum save_tables(table::Store& store, const table::ShardSet& shards, const Path& path,
                    const Storage& storage, WeightSink& sink, Pulse& pulse) {
  const Layout& layout = store.layout();
  std::vector<TensorInfo> tensors;
  std::vector<size_t> counts(layout.tables.size());
  const auto nothing = [](const float* /*row*/, std::span<float> /*out*/) {};
  for (size_t t = 0; t < layout.tables.size(); ++t) {
    if (store.rows_in(~shards) == 0) {
      counts[t] = store.row_count(t);
    } else {
      for_rows(store, shards, t, 0, nothing, [&](auto ids, auto /*weights*/) {
        counts[t] += ids.size();
        pulse.beat();
      });
    }
    tensors.push_back({ids_tensor(layout.tables[t]), Type::kU64, {counts[t]}});
  }
  for (const Parameter& p : layout.parameters) {
    if (p.sparse) tensors.push_back({p.name, Type::kF32, {counts[p.table], p.shape[0]}});
  }
  TensorWriter file(path, tensors, storage);
  for (size_t t = 0; t < layout.tables.size(); ++t) {
    for_rows(store, shards, t, 0, nothing, [&](auto ids, auto /*weights*/) {
      file.append(std::as_bytes(ids));
      pulse.beat();
    });
  }
  const table::Exports exports(store);
  for (size_t number = 0; number < layout.parameters.size(); ++number) {
    const Parameter& p = layout.parameters[number];
    if (!p.sparse) continue;
    for_rows(
        store, shards, p.table, p.shape[0],
        [&](const float* row, std::span<float> out) { exports.read_row(number, row, out); },
        [&](auto ids, auto weights) { sink.write(file, p, ids, weights); });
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
  TensorWriter file(staging / kDense, tensors);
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

void load_table(const TensorReader& file, table::Store& store, size_t t, Pulse& pulse) {
  const TableLayout& table = store.layout().tables[t];
  const uint64_t count = file.info(ids_tensor(table)).bytes() / sizeof(uint64_t);
  std::vector<uint64_t> ids;
  std::vector<float> weights;
  for (uint64_t first = 0; first < count; first += kRowsAtOnce) {
    ids.resize(std::min<uint64_t>(kRowsAtOnce, count - first));
    file.read(ids_tensor(table), first, ids);
    for (const size_t p : table.parameters) {
      const Parameter& parameter = store.layout().parameters[p];
      const size_t width = parameter.shape[0];
      weights.resize(ids.size() * width);
      file.read(parameter.name, first * width, weights);
      for (size_t i = 0; i < ids.size(); ++i) {
        if (!store.shards()[table::shard_of(ids[i])]) continue;
        std::copy_n(&weights[i * width], width, store.row(t, ids[i]) + parameter.offset);
      }
    }
    pulse.beat();
  }
}

}  // namespace

Part save_part(table::Store& store, const table::ShardSet& shards, const Path& staging, size_t rank,
               Pulse& pulse, const Storage& storage) {
  Part part;
  WeightSink sink(store.device(), part.digest, pulse);
  save_blocks(store, shards, staging / blocks_file(rank), storage, sink);
  if (store.has_tables())
    part.tables = save_tables(store, shards, staging / tables_file(rank), storage, sink, pulse);
  part.table_rows = store.rows_in(shards);
  return part;
}

void commit_model(const Path& staging, const Path& folder, const Layout& layout,
                  const std::string& job, const std::vector<Part>& parts, Pulse& pulse) {
  Json files = Json::array();
  const auto list = [&](const std::string& name, const FileSum& sum) {
    files.push_back({{"name", name}, {"bytes", sum.bytes}, {"xxh3", sum.checksum}});
  };
  write_file_atomically(staging / kJob, job);
  list(kJob, sum_file(staging / kJob, *local_storage(), pulse));
  list(kDense, join_blocks(staging, layout, parts.size(), pulse));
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
  const Json manifest{{"format", kFormat},        {"version", kModelVersion},
                      {"digest", digest.hex()},   {"table_rows", table_rows},
                      {"parameters", parameters}, {"files", files}};
  write_file_atomically(staging / kManifest, manifest.dump(2) + "\n");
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

SavedModel::SavedModel(Path folder, Pulse& pulse, std::shared_ptr<const Storage> storage)
    : folder_(std::move(folder)), storage_(std::move(storage)) {
  if (!storage_->exists(folder_ / kManifest) && storage_->exists(folder_ / "model" / kManifest)) {
    folder_ /= "model";
  }
  const Path path = folder_ / kManifest;
  if (!storage_->exists(path)) {
    throw InputError(
        "{} holds no model, as it has no {}; give the `model` folder of a finished run",
        folder_.string(), kManifest);
  }
  try {
    const Json manifest = Json::parse(storage_->read(path, kMaxManifestBytes));
    if (manifest.at("format") != kFormat) throw InputError("{} is not Flotilla's", path.string());
    if (manifest.at("version") != kModelVersion) {
      throw InputError("{} has format version {}, and this release reads {}; upgrade Flotilla",
                       path.string(), manifest.at("version").dump(), kModelVersion);
    }
    digest_ = manifest.at("digest");
    table_rows_ = manifest.at("table_rows");
    for (const Json& entry : manifest.at("parameters")) {
      parameters_.push_back({entry.at("name"), entry.at("shape")});
    }
    for (const Json& entry : manifest.at("files")) {
      const std::string name = Path(entry.at("name").get<std::string>()).filename();
      const FileSum sum = sum_file(folder_ / name, *storage_, pulse);
      if (entry.at("bytes") != sum.bytes || entry.at("xxh3") != sum.checksum) {
        throw InputError(
            "{} is damaged or was edited: it does not match its checksum in {}; copy "
            "the model again",
            (folder_ / name).string(), kManifest);
      }
      bytes_ += sum.bytes;
      if (name.starts_with("tables-")) table_files_.push_back(name);
    }
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}; copy the model again", path.string(), error.what());
  }
}

Path SavedModel::job_file() const {
  return folder_ / kJob;
}

void SavedModel::check_parameters(const Layout& layout) const {
  const auto require_all = [&](const std::vector<Parameter>& these,
                               const std::vector<Parameter>& among, const char* owner) {
    for (const Parameter& p : these) {
      const auto same = [&](const Parameter& q) { return p.name == q.name && p.shape == q.shape; };
      if (std::none_of(among.begin(), among.end(), same)) {
        throw InputError(
            "only {} has the parameter {} of shape {}; give the job the features and "
            "layers in {}",
            owner, quote(p.name), p.shape, job_file().string());
      }
    }
  };
  require_all(layout.parameters, parameters_, "the job");
  require_all(parameters_, layout.parameters, "the saved model");
}

void SavedModel::load(table::Store& store, Pulse& pulse) const {
  const Layout& layout = store.layout();
  check_parameters(layout);
  const TensorReader dense(folder_ / kDense, *storage_);
  for (size_t b = 0; b < store.dense().blocks().size(); ++b) {
    const table::Block& block = store.dense().blocks()[b];
    dense.read(layout.parameters[block.parameter].name, block.offset, store.dense().weights(b));
    pulse.beat();
  }
  if (!store.has_tables()) return;
  for (const std::string& name : table_files_) {
    const TensorReader file(folder_ / name, *storage_);
    for (size_t t = 0; t < layout.tables.size(); ++t) load_table(file, store, t, pulse);
  }
}

}  // namespace flotilla::checkpoint
