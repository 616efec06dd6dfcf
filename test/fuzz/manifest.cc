// The stored formats. The first byte says which file of a small checkpoint or model is replaced.
#include <map>

#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/saved_model.h"
#include "small_model.h"
#include "table/sweep.h"
#include "targets.h"

namespace flotilla::fuzz {
namespace {

constexpr std::array kReplaced{"step/manifest.json", "step/part-0.bin", "model/manifest.json",
                               "model/tables-0.safetensors"};

class MemoryStorage final : public Storage {
 public:
  bool exists(const Path& path) const override { return files.contains(path); }
  std::unique_ptr<Source> open(const Path& path) const override {
    if (!exists(path)) throw InputError("there is no such file");
    return std::make_unique<Text>(files.at(path));
  }
  std::unique_ptr<Sink> create(const Path& /*path*/) const override {
    throw Error("it is only read");
  }

  std::map<Path, std::string> files;

 private:
  struct Text final : Source {
    explicit Text(std::string_view whole) : text(whole) {}
    uint64_t size() const override { return text.size(); }
    void read_at(uint64_t offset, std::span<std::byte> into) const override {
      if (offset > size() || into.size() > size() - offset) throw InputError("it ends early");
      std::copy_n(reinterpret_cast<const std::byte*>(text.data()) + offset, into.size(),
                  into.data());
    }
    std::string_view text;
  };
};

const Layout& stored_layout() {
  static const Layout layout = testing::small_layout(3);
  return layout;
}

std::string checksum_of(std::string_view bytes) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(bytes)));
  return checksum.hex();
}

std::map<Path, std::string> write_originals() {
  const Path folder = std::filesystem::temp_directory_path() / ("flotilla-fuzz-" + random_hex(8));
  const auto store = testing::small_store(stored_layout(), {});
  testing::row_of(*store, 0, 11);
  Pulse pulse;
  const checkpoint::Part part =
      checkpoint::save_part(*store, ~table::ShardSet(), folder / "staging", 0, pulse);
  checkpoint::commit_model(folder / "staging", folder / "model", stored_layout(), "", {part},
                           pulse);

  std::string pieces;
  table::Sweep sweep(*store, ~table::ShardSet(), table::Sweep::Kind::kSnapshot,
                     [&](std::span<const std::byte> piece) {
                       pieces.append(reinterpret_cast<const char*>(piece.data()), piece.size());
                     });
  while (sweep.advance()) {
  }
  make_folder(folder / "staging");
  write_file_atomically(folder / "staging/part-0.bin", pieces);
  checkpoint::Manifest manifest{{data::Ledger::empty(2), {data::Split(100), {2, 8, 16}}}};
  manifest.parts.push_back({{pieces.size(), checksum_of(pieces)}, ~table::ShardSet(), true, true});
  checkpoint::commit_checkpoint(folder / "staging", manifest, {}, {}, pulse);
  std::filesystem::rename(folder / manifest.name(), folder / "step");

  std::map<Path, std::string> files;
  for (const Path& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (is_regular_file(file)) files[file.lexically_relative(folder)] = read_file(file, 1 << 20);
  }
  std::filesystem::remove_all(folder);
  return files;
}

const std::map<Path, std::string>& originals() {
  static const std::map<Path, std::string> files = write_originals();
  return files;
}

std::vector<std::string> manifest_seeds() {
  std::vector<std::string> seeds;
  for (size_t i = 0; i < kReplaced.size(); ++i)
    seeds.push_back(static_cast<char>(i) + originals().at(kReplaced[i]));
  return seeds;
}

void replace_first(std::string& text, const std::string& old, const std::string& fresh) {
  if (const size_t at = text.find(old); at != std::string::npos)
    text.replace(at, old.size(), fresh);
}

// Checksums are put right, or no mutation would get past them.
void run_manifest(std::string_view input) {
  if (input.empty()) return;
  const size_t choice = static_cast<uint8_t>(input[0]) % kReplaced.size();
  const auto storage = std::make_shared<MemoryStorage>();
  storage->files = originals();
  const std::string before = std::exchange(storage->files[kReplaced[choice]], input.substr(1));
  std::string& text = storage->files[kReplaced[choice / 2 * 2]];
  if (choice % 2 == 1) {
    replace_first(text, checksum_of(before), checksum_of(input.substr(1)));
    replace_first(text, fmt::format(": {},", before.size()),
                  fmt::format(": {},", input.size() - 1));
  }
  Pulse pulse;
  const auto store = testing::small_store(stored_layout(), {});
  if (choice >= 2) return checkpoint::SavedModel("model", pulse, storage).load(*store, pulse);

  text.resize(std::min(text.size(), text.rfind(",\n  \"xxh3\": ")));
  text += fmt::format(",\n  \"xxh3\": \"{:016x}\"\n}}\n", hash_text(text));
  const auto manifest = checkpoint::Manifest::read("step", *storage);
  manifest.name();
  manifest.trained.order.steps_per_epoch();
  table::PieceCodec codec(*store);
  for (size_t part = 0; part < manifest.parts.size(); ++part) {
    checkpoint::read_part(
        "step", manifest, part, pulse,
        [&](const table::Piece& piece) { codec.absorb(piece, store->shards()); }, *storage);
  }
}

}  // namespace

Target manifest_target() {
  return {manifest_seeds, run_manifest};
}

}  // namespace flotilla::fuzz
