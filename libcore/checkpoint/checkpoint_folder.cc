#include "checkpoint/checkpoint_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace flotilla::checkpoint {
namespace {

constexpr Format kCheckpointFormat{"flotilla-checkpoint", 1};
constexpr const char* kManifestFile = "manifest.json";
constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kUnfinishedPrefix = ".unfinished-";

std::vector<Path> entries_named(const Path& folder, std::string_view prefix) {
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) found.push_back(entry.path());
  }
  return found;
}

auto step_order(const Path& folder) {
  const std::string name = folder.filename();
  return std::pair(name.size(), name);
}

// It is hidden first, so that a crash leaves no half of a checkpoint in view.
Path hide(const Path& folder) {
  Path hidden = folder.parent_path() / unfinished_name(random_hex(8));
  rename_durably(folder, hidden);
  return hidden;
}

PartFile read_entry(const Json& entry) {
  PartFile part{{entry.at("bytes"), entry.at("xxh3")}, {}, entry.at("rows"), entry.at("blocks")};
  const std::string flags = entry.at("shards");
  for (size_t shard = 0; shard < std::min(flags.size(), table::kShards); ++shard) {
    part.shards[shard] = flags[shard] == '1';
  }
  return part;
}

void write_manifest(const Path& folder, const Manifest& manifest) {
  Json parts = Json::array();
  for (const PartFile& part : manifest.parts) {
    std::string flags = part.shards.to_string();
    std::ranges::reverse(flags);
    parts.push_back({{"name", part_path("", parts.size()).string()},
                     {"bytes", part.sum.bytes},
                     {"xxh3", part.sum.checksum},
                     {"rows", part.has_rows},
                     {"blocks", part.has_blocks},
                     {"shards", flags}});
  }
  write_sealed(folder / kManifestFile, kCheckpointFormat,
               {{"step", manifest.trained.ledger.step()},
                {"loss", manifest.loss},
                {"examples_per_second", manifest.examples_per_second},
                {"data",
                 {{"files", manifest.data_files},
                  {"bytes", manifest.data_bytes},
                  {"sample", manifest.data_sample}}},
                {"ledger", manifest.trained.to_json()},
                {"parameters", manifest.parameters},
                {"parts", parts}});
}

}  // namespace

Manifest Manifest::read(const Path& folder, const Storage& storage) {
  Manifest manifest;
  const auto read_fields = [&](const Json& json) {
    manifest = {StoredLedger::from_json(json.at("ledger")),
                json.at("data").at("files"),
                json.at("data").at("bytes"),
                json.at("data").at("sample"),
                json.at("loss"),
                json.at("examples_per_second"),
                json.at("parameters")};
    for (const Json& entry : json.at("parts")) manifest.parts.push_back(read_entry(entry));
  };
  read_sealed(folder / kManifestFile, kCheckpointFormat, read_fields, storage);
  for (size_t part = 0; part < manifest.parts.size(); ++part) {
    const Path path = part_path(folder, part);
    if (!storage.exists(path)) throw Damaged("{} is missing", path.string());
    const uint64_t bytes = storage.open(path)->size();
    if (bytes != manifest.parts[part].sum.bytes) {
      throw Damaged("{} is damaged: it has {} bytes, and had {}", path.string(), bytes,
                    manifest.parts[part].sum.bytes);
    }
  }
  return manifest;
}

std::string Manifest::name() const {
  return fmt::format("{}{:08}", kStepPrefix, trained.ledger.step());
}

uint64_t Manifest::bytes() const {
  uint64_t total = 0;
  for (const PartFile& part : parts) total += part.sum.bytes;
  return total;
}

Path part_path(const Path& folder, size_t part) {
  return folder / fmt::format("part-{}.bin", part);
}

void read_part(const Path& folder, const Manifest& manifest, size_t part, Pulse& pulse,
               const std::function<void(const table::Piece&)>& visit, const Storage& storage) {
  constexpr uint64_t kMostPieceBytes = uint64_t{1} << 30;
  const FileSum& sum = manifest.parts[part].sum;
  const Path path = part_path(folder, part);
  const std::unique_ptr<Storage::Source> file = storage.open(path);
  Checksum checksum;
  Buffer<std::byte> bytes;
  try {
    for (uint64_t at = 0; at < sum.bytes; at += bytes.size()) {
      table::PieceHeader header;
      file->read_at(at, std::as_writable_bytes(std::span(&header, 1)));
      if (header.bytes() > std::min(sum.bytes - at, kMostPieceBytes)) break;
      bytes.reset(header.bytes());
      file->read_at(at, bytes.span());
      checksum.add(bytes.span());
      visit(table::Piece::view(bytes.span()));
      pulse.beat();
    }
  } catch (const InputError& error) {
    throw Damaged("{} is damaged: {}", path.string(), error.what());
  }
  if (checksum.hex() != sum.checksum) {
    throw Damaged("{} is damaged: it does not match its checksum", path.string());
  }
}

std::vector<Path> list_checkpoints(const Path& checkpoints) {
  std::vector<Path> found = entries_named(checkpoints, kStepPrefix);
  std::erase_if(found, [](const Path& folder) {
    const std::string name = folder.filename();
    return name.find_first_not_of("0123456789", kStepPrefix.size()) != std::string::npos;
  });
  std::ranges::sort(found, {}, step_order);
  return found;
}

Path replace_folder(const Path& staging, const Path& folder) {
  if (exchange_durably(staging, folder)) return staging;
  Path old = std::filesystem::exists(folder) ? hide(folder) : staging;
  rename_durably(staging, folder);
  return old;
}

void commit_checkpoint(const Path& staging, const Manifest& manifest, size_t keep,
                       const std::set<std::string>& damaged, Pulse& pulse) {
  const Path folder = staging.parent_path() / manifest.name();
  write_manifest(staging, manifest);
  std::vector<Path> replaced{replace_folder(staging, folder)};
  std::vector<Path> all = list_checkpoints(staging.parent_path());
  std::ranges::reverse(all);
  size_t kept = 1;
  for (const Path& older : all) {
    if (step_order(older) >= step_order(folder)) continue;
    if (kept == keep) {
      replaced.push_back(hide(older));
    } else if (!damaged.contains(older.filename())) {
      ++kept;
    }
  }
  remove_unfinished(replaced, pulse);
}

std::vector<Path> list_unfinished(const Path& folder) {
  return entries_named(folder, kUnfinishedPrefix);
}

void remove_unfinished(const std::vector<Path>& saves, Pulse& pulse) {
  std::error_code ignored;
  for (const Path& folder : saves) {
    // What a link points to is not the run's to remove.
    for (const Path& file :
         is_symlink(folder, ignored) ? std::vector<Path>() : entries_named(folder, "")) {
      std::filesystem::remove(file, ignored);
      pulse.beat();
    }
    std::filesystem::remove(folder, ignored);
  }
}

std::string unfinished_name(const std::string& id) {
  return std::string(kUnfinishedPrefix) + id;
}

}  // namespace flotilla::checkpoint
