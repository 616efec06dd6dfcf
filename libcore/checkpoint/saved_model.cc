#include "checkpoint/saved_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/text.h"
#include "checkpoint/sealed_json.h"

namespace flotilla::checkpoint {
namespace {

constexpr size_t kMaxManifestBytes = size_t{64} << 20;

uint32_t narrow(size_t number) {
  return static_cast<uint32_t>(number);
}

std::string file_name(const Json& name) {
  return Path(name.get<std::string>()).filename();
}

// Calls `visit(first, ids)` for some ids of a tensor at a time.
template <class Visit>
void for_ids(const TensorReader& file, const std::string& tensor, const Visit& visit) {
  const uint64_t count = file.info(tensor).bytes() / sizeof(uint64_t);
  std::vector<uint64_t> ids;
  for (uint64_t first = 0; first < count; first += kRowsAtOnce) {
    ids.resize(std::min<uint64_t>(kRowsAtOnce, count - first));
    file.read(tensor, first, ids);
    visit(first, ids);
  }
}

}  // namespace

ModelManifest ModelManifest::read(Path folder, const Storage& storage) {
  if (!storage.exists(folder / kModelManifest) && storage.exists(folder / "model" / kModelManifest))
    folder /= "model";
  const Path path = folder / kModelManifest;
  if (!storage.exists(path)) {
    if (storage.exists(folder / "export.json"))
      throw InputError("{} is an export; give the model from which it was made", folder.string());
    throw InputError(
        "{} holds no model, as it has no {}; give the `model` folder of a finished run, or one in "
        "`published`",
        folder.string(), kModelManifest);
  }
  try {
    const Json json = Json::parse(storage.read(path, kMaxManifestBytes));
    const bool is_delta = json.at("format") == kDeltaFormat;
    if (json.at("format") != kModelFormat && !is_delta)
      throw InputError(
          "{} is not that of a model of Flotilla's; give the `model` folder of a finished run, and "
          "no checkpoint or save",
          path.string());
    if (json.at("version") != kModelVersion) {
      throw InputError("{} has format version {}, and this release reads {}; upgrade Flotilla",
                       path.string(), json.at("version").dump(), kModelVersion);
    }
    ModelManifest own{folder, json.at("digest"), json.at("table_rows"), {json.value("pass", "")}};
    if (is_delta) {
      const Json& base = json.at("base");
      own.edition = {own.edition.pass, file_name(base.at("pass")), base.at("digest"),
                     base.at("depth")};
    }
    for (const Json& entry : json.at("parameters"))
      own.parameters.push_back({entry.at("name"), entry.at("shape")});
    for (const Json& entry : json.at("files"))
      own.files.push_back({file_name(entry.at("name")), {entry.at("bytes"), entry.at("xxh3")}});
    if (is_delta && own.edition.base.empty())
      throw InputError("{} is damaged: it names no base; copy the model again", path.string());
    return own;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}; copy the model again", path.string(), error.what());
  }
}

std::string ModelManifest::fingerprint() const {
  std::string text = digest;
  for (const auto& [name, sum] : files) text += sum.checksum;
  return text;
}

void ModelManifest::verify(const Storage& storage, Pulse& pulse) const {
  for (const auto& [name, listed] : files) {
    const FileSum sum = sum_file(folder / name, storage, pulse);
    if (listed.bytes == sum.bytes && listed.checksum == sum.checksum) continue;
    throw InputError(
        "{} is damaged or was edited: it does not match its checksum in {}; copy the model again",
        (folder / name).string(), kModelManifest);
  }
}

// A delta may be reached through a link, and its base lies beside where that leads.
SavedModel::SavedModel(Path folder, Pulse& pulse, std::shared_ptr<const Storage> storage,
                       const SavedModel* earlier)
    : storage_(std::move(storage)), chain_{ModelManifest::read(std::move(folder), *storage_)} {
  while (!chain_.back().edition.base.empty()) {
    const Edition delta = chain_.back().edition;
    const Path base = weakly_canonical(chain_.back().folder / "..") / delta.base;
    const auto refuse = [&](const char* why) {
      throw InputError(
          "{} has a gap in its chain: {} is a delta to {}, which {}; restore it, or use a later "
          "base",
          manifest().folder.string(), printable(delta.pass), base.string(), why);
    };
    if (!storage_->exists(base / kModelManifest)) refuse("is missing");
    chain_.push_back(ModelManifest::read(base, *storage_));
    if (chain_.back().digest != delta.base_digest || chain_.back().edition.depth >= delta.depth)
      refuse("now holds another model");
  }
  for (const ModelManifest& each : chain_) {
    if (earlier == nullptr || &each == chain_.data() ||
        std::ranges::count(earlier->chain_, each.fingerprint(), &ModelManifest::fingerprint) == 0)
      each.verify(*storage_, pulse);
  }
}

Buffer<float> SavedModel::read_dense(const Layout& layout) const {
  check_parameters(layout);
  const TensorReader file(manifest().folder / kModelDense, *storage_);
  Buffer<float> weights;
  weights.reset_to_zeros(layout.dense_size);
  for (const Parameter& p : layout.parameters) {
    if (!p.sparse) file.read(p.name, 0, weights.span().subspan(p.offset, p.size()));
  }
  return weights;
}

uint64_t SavedModel::bytes() const {
  uint64_t total = 0;
  for (const auto& [name, sum] : manifest().files) total += sum.bytes;
  return total;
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
  require_all(layout.parameters, manifest().parameters, "the job");
  require_all(manifest().parameters, layout.parameters, "the saved model");
}

// The newest comes first, and hides what it has or has removed from those before it.
void SavedModel::read_table(const Layout& layout, size_t number,
                            const std::function<void(const table::Piece&)>& visit) const {
  const TableLayout& table = layout.tables[number];
  const size_t width = table.width - (table.has_counts ? kCountFloats : 0);
  std::unordered_set<uint64_t> hidden;
  std::vector<size_t> live;
  std::vector<float> weights;
  Buffer<std::byte> bytes;
  for (const ModelManifest& each : chain_) {
    const bool is_delta = &each != &chain_.back();
    for (const auto& entry : each.files) {
      if (!entry.first.starts_with("tables-")) continue;
      const TensorReader file(each.folder / entry.first, *storage_);
      for_ids(file, ids_tensor(table), [&](uint64_t first, std::span<const uint64_t> ids) {
        live.clear();
        for (size_t i = 0; i < ids.size(); ++i) {
          if (is_delta ? hidden.insert(ids[i]).second : !hidden.contains(ids[i])) live.push_back(i);
        }
        const auto piece = table::Piece::make(
            {.number = narrow(number), .count = narrow(live.size()), .floats = narrow(width)},
            bytes);
        for (const size_t p : table.parameters) {
          const Parameter& own = layout.parameters[p];
          const size_t size = own.size();
          weights.resize(ids.size() * size);
          file.read(own.name, first * size, weights);
          for (size_t i = 0; i < live.size(); ++i) {
            piece.ids[i] = ids[live[i]];
            std::copy_n(&weights[live[i] * size], size, &piece.values[i * width + own.offset]);
          }
        }
        visit(piece);
      });
      if (!is_delta) continue;
      for_ids(file, removed_tensor(table), [&](uint64_t /*first*/, std::span<const uint64_t> ids) {
        hidden.insert(ids.begin(), ids.end());
      });
    }
  }
}

void SavedModel::read(const Layout& layout, Pulse& pulse,
                      const std::function<void(const table::Piece&)>& visit,
                      std::optional<size_t> only_table) const {
  check_parameters(layout);
  const auto give = [&](const table::Piece& piece) {
    visit(piece);
    pulse.beat();
  };
  if (only_table) return read_table(layout, *only_table, give);
  const TensorReader dense(manifest().folder / kModelDense, *storage_);
  Buffer<std::byte> bytes;
  for (const table::Block& block : table::dense_blocks(layout, ~table::ShardSet(), std::nullopt)) {
    const auto piece =
        table::Piece::make({table::PieceHeader::Kind::kBlock, narrow(block.parameter), block.offset,
                            narrow(block.size), 1},
                           bytes);
    dense.read(layout.parameters[block.parameter].name, block.offset, piece.values);
    give(piece);
  }
  for (size_t number = 0; number < layout.tables.size(); ++number) read_table(layout, number, give);
}

void SavedModel::load(table::Store& store, Pulse& pulse) const {
  std::vector<uint64_t> ids;
  std::vector<const float*> sources;
  read(store.layout(), pulse, [&](const table::Piece& piece) {
    const table::PieceHeader& header = piece.header;
    if (!header.has_rows()) {
      if (const std::optional<size_t> block = store.dense().find(header.number, header.offset))
        std::ranges::copy(piece.values, store.dense().weights(*block).begin());
      return;
    }
    ids.clear();
    sources.clear();
    for (size_t i = 0; store.has_tables() && i < piece.ids.size(); ++i) {
      if (!store.shards()[table::shard_of(piece.ids[i])]) continue;
      ids.push_back(piece.ids[i]);
      sources.push_back(&piece.values[i * header.floats]);
    }
    store.edit_rows(header.number, ids, table::Store::Unknown::kCreateBlank,
                    [&](size_t i, float* row, table::Mark& /*mark*/) {
                      std::copy_n(sources[i], header.floats, row);
                    });
  });
}

}  // namespace flotilla::checkpoint
