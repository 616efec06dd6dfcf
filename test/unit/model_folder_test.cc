#include "checkpoint/model_folder.h"
#include "checkpoint/saved_model.h"

#include "checkpoint/checkpoint_folder.h"
#include "cluster/placement.h"
#include "small_model.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

const std::vector<uint64_t> kSavedIds{
    0, 1, 1ULL << 31, (1ULL << 32) + 1, (1ULL << 53) + 1, 1ULL << 63, UINT64_MAX};

// Saves a model in which the row of kSavedIds[i] starts with i, and returns its digest.
Digest save(const Layout& layout, size_t servers, const Path& folder) {
  Pulse pulse;
  const Path staging = folder.string() + ".partial";
  std::vector<checkpoint::Part> parts;
  Digest digest;
  for (size_t rank = 0; rank < servers; ++rank) {
    const auto store = small_store(
        layout, {}, {.shards = cluster::ShardMap::even(servers).shards_of(rank), .seed = 5});
    for (size_t i = 0; i < kSavedIds.size(); ++i) {
      if (store->shards()[table::shard_of(kSavedIds[i])])
        *row_of(*store, 0, kSavedIds[i]) = static_cast<float>(i);
    }
    parts.push_back(checkpoint::save_part(*store, store->shards(), staging, rank, pulse));
    digest.add(parts.back().digest);
  }
  checkpoint::commit_model(staging, folder, layout, "{}", parts, pulse);
  return digest;
}

std::unique_ptr<table::Store> load(const Layout& layout, const Path& folder) {
  Pulse pulse;
  auto store = small_store(layout, {});
  checkpoint::SavedModel(folder, pulse).load(*store, pulse);
  return store;
}

}  // namespace

TEST_CASE("seven extreme ids keep seven rows through saving and loading") {
  const Scratch scratch;
  const Layout layout = small_layout(3 * table::kBlockFloats + 1);
  CHECK(save(layout, 1, scratch / "one") == save(layout, 3, scratch / "three"));

  const auto original = small_store(layout, {}, {.seed = 5});
  for (size_t i = 0; i < kSavedIds.size(); ++i)
    *row_of(*original, 0, kSavedIds[i]) = static_cast<float>(i);
  CHECK(original->row_count() == 7);
  for (const char* name : {"one", "three"}) {
    const auto store = load(layout, scratch / name);
    CHECK(store->row_count() == 7);
    CHECK((weights_of(*store, kSavedIds) == weights_of(*original, kSavedIds)));
    for (size_t i = 0; i < kSavedIds.size(); ++i)
      CHECK(*row_of(*store, 0, kSavedIds[i]) == static_cast<float>(i));
  }
}

TEST_CASE("a model that is damaged, newer or of another shape is refused by name") {
  const Scratch scratch;
  const Layout layout = small_layout(4);
  save(layout, 2, scratch / "m");
  const auto problem = [&] { return error_of([&] { load(layout, scratch / "m"); }); };
  CHECK(has(error_of([&] { load(small_layout(5), scratch / "m"); }), "'top.weight' of shape [5]"));

  std::string bytes = read_file(scratch / "m/dense.safetensors", 4096);
  bytes.back() ^= 1;
  scratch.write("m/dense.safetensors", bytes);
  CHECK(has(problem(), "dense.safetensors is damaged"));
  scratch.write("m/manifest.json", R"({"format": "flotilla-model", "version": 2})");
  CHECK(has(problem(), "upgrade Flotilla"));
  scratch.write("m/manifest.json", "{");
  CHECK(has(problem(), "manifest.json is damaged"));
}

TEST_CASE("a commit removes old checkpoints, and not a save that another scheduler has begun") {
  const Scratch scratch;
  const Path own = scratch / checkpoint::unfinished_name("own");
  const Path later = scratch / checkpoint::unfinished_name("later");
  for (const Path& folder : {own, later, scratch / "step-0"}) make_folder(folder);
  const checkpoint::Manifest manifest{{data::Ledger::empty(2), {data::Split(100), {2, 8, 16}}}};
  Pulse pulse;
  checkpoint::commit_checkpoint(own, manifest, {}, {}, pulse);
  CHECK(checkpoint::list_checkpoints(scratch / "") == std::vector{scratch / manifest.name()});
  CHECK(checkpoint::list_unfinished(scratch / "") == std::vector{later});
}

}  // namespace flotilla::testing
