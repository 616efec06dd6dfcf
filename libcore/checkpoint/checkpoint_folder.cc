#include "checkpoint/checkpoint_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/log.h"

namespace flotilla::checkpoint {
namespace {

constexpr Format kCheckpointFormat{"flotilla-checkpoint", 2};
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
  PartFile part{{entry.at("bytes"), entry.at("xxh3")},
                {},
                entry.at("rows"),
                entry.at("blocks"),
                entry.value("delta", false)};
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
                     {"delta", part.is_delta},
                     {"shards", flags}});
  }
  const Json base{{"name", manifest.base},
                  {"fingerprint", manifest.base_fingerprint},
                  {"depth", manifest.depth}};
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
                {"parts", parts},
                {"fit", manifest.fit},
                {"base", manifest.base.empty() ? Json() : base}});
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
    manifest.fit = json.value("fit", "");
    if (manifest.delta_shards().none()) return;
    manifest.base = Path(json.at("base").at("name").get<std::string>()).filename();
    manifest.base_fingerprint = json.at("base").at("fingerprint");
    manifest.depth = json.at("base").at("depth");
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

std::string Manifest::fingerprint() const {
  uint64_t hash = trained.ledger.batches();
  for (const PartFile& part : parts) hash = draw(hash, hash_text(part.sum.checksum));
  return fmt::format("{:016x}", hash);
}

table::ShardSet Manifest::delta_shards() const {
  table::ShardSet shards;
  for (const PartFile& part : parts) {
    if (part.is_delta) shards |= part.shards;
  }
  return shards;
}

std::set<std::string> Retention::choose(const std::vector<Manifest>& oldest_first) const {
  std::set<std::string> kept;
  size_t ends = 0;
  bool has_sound_end = passes == 0;
  for (size_t i = oldest_first.size(); i-- > 0;) {
    const Manifest& each = oldest_first[i];
    const PassRecord& pass = each.trained.pass;
    const bool is_first_sound =
        pass.is_done && pass.why_held.empty() && !std::exchange(has_sound_end, true);
    ends += pass.is_done ? 1 : 0;
    if (oldest_first.size() - i <= last || (pass.is_done && ends <= passes) || is_first_sound)
      kept.insert(each.name());
    if (kept.contains(each.name()) && !each.base.empty()) kept.insert(each.base);
  }
  // One damaged file must not spoil them all.
  size_t wholes = 0;
  for (size_t i = oldest_first.size(); last > 1 && wholes < 2 && i-- > 0;) {
    if (!oldest_first[i].base.empty()) continue;
    kept.insert(oldest_first[i].name());
    ++wholes;
  }
  return kept;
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

std::vector<Manifest> read_chain(const Path& folder, const Storage& storage) {
  std::vector<Manifest> chain{Manifest::read(folder, storage)};
  while (!chain.back().base.empty()) {
    const Manifest delta = chain.back();
    const Path base = folder.parent_path() / delta.base;
    const auto refuse = [&](const std::string& why) {
      throw Damaged("{} has a gap in its chain: {} is a delta to {}, {}", folder.string(),
                    delta.name(), delta.base, why);
    };
    if (!storage.exists(base / kManifestFile)) refuse("which is missing");
    try {
      chain.push_back(Manifest::read(base, storage));
    } catch (const Damaged& damage) {
      refuse(fmt::format("and {}", damage.what()));
    }
    if (chain.back().fingerprint() != delta.base_fingerprint || chain.back().depth >= delta.depth)
      refuse("which has been replaced");
  }
  return chain;
}

void read_checkpoint(const Path& folder, const std::function<bool(const PartFile&)>& is_wanted,
                     const table::ShardSet& shards, Pulse& pulse,
                     const std::function<void(const table::Piece&, const table::ShardSet&)>& visit,
                     const Storage& storage) {
  const std::vector<Manifest> chain = read_chain(folder, storage);
  std::vector<table::ShardSet> needed{shards};
  for (const Manifest& each : chain) needed.push_back(needed.back() & each.delta_shards());
  for (size_t age = chain.size(); age-- > 0;) {
    const Path own = age == 0 ? folder : folder.parent_path() / chain[age - 1].base;
    const auto take = [&](const table::Piece& piece) {
      if (age == 0 || piece.header.has_ids()) visit(piece, needed[age]);
    };
    for (size_t part = 0; part < chain[age].parts.size(); ++part) {
      const PartFile& file = chain[age].parts[part];
      if (age == 0 ? is_wanted(file) : file.has_rows && (file.shards & needed[age]).any())
        read_part(own, chain[age], part, pulse, take, storage);
    }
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

void commit_checkpoint(const Path& staging, const Manifest& manifest, Retention retention,
                       const std::set<std::string>& damaged, Pulse& pulse) {
  const Path folder = staging.parent_path() / manifest.name();
  write_manifest(staging, manifest);
  std::vector<Path> replaced{replace_folder(staging, folder)};
  std::vector<Path> earlier = list_checkpoints(staging.parent_path());
  std::erase_if(earlier, [&](const Path& each) { return step_order(each) >= step_order(folder); });
  std::vector<Manifest> sound;
  std::set<Path> doubtful;
  for (const Path& each : earlier) {
    try {
      if (damaged.contains(each.filename())) throw Damaged("it could not be loaded");
      sound.push_back(Manifest::read(each));
    } catch (const Error&) {
      doubtful.insert(each);
    }
  }
  sound.push_back(manifest);
  const std::set<std::string> kept = retention.choose(sound);
  // What such a one rests on is not known, so all before it stay.
  const auto is_needed = [&](const Path& each) {
    return doubtful.contains(each) && kept.contains(each.filename());
  };
  if (const auto link = std::ranges::find_if(earlier.rbegin(), earlier.rend(), is_needed);
      link != earlier.rend()) {
    log::warning("{} rests on {}, which cannot be read; see `ms-sched inspect`", manifest.name(),
                 link->string());
    earlier.erase(earlier.begin(), std::prev(link.base()));
  }
  bool is_past_oldest = sound.size() < retention.last;
  for (const Path& each : earlier) {
    is_past_oldest |= kept.contains(each.filename());
    if (!kept.contains(each.filename()) && (!is_past_oldest || !doubtful.contains(each)))
      replaced.push_back(hide(each));
  }
  remove_unfinished(replaced, pulse);
}

void discard(const Path& folder, Pulse& pulse) {
  remove_unfinished({hide(folder)}, pulse);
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
