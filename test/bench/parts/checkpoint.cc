// A large table saved while it trains, and loaded again, beside the disk's own speed.
#include <fcntl.h>

#include <future>
#include <thread>

#include "checkpoint/part_writer.h"
#include "stores.h"
#include "table/sweep.h"

namespace flotilla::bench {
namespace {

constexpr auto kRule = optim::Rule::kAdagrad;
constexpr double kStepSeconds = 0.01;  // A million ids a second.

void take_step(table::Store& store, table::Sweep& sweep, uint64_t step) {
  const uint32_t count = kKeys;
  std::vector<uint64_t> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = permute(step, store.row_count(), i);
  std::vector<float> gradient(count * kWidth, 1);
  const table::LaneGradient lane{0, {{&count, 1}, ids}, gradient.data(), gradient.data()};
  store.stage({&lane, 1});
  sweep.before_commit();
  store.commit(1);
}

// As a pserver does it: a step when one is due, and otherwise a piece when the disk wants one.
checkpoint::PartFile save(size_t rows, const Path& folder, Figures& figures) {
  const Layout layout = make_layout(1);
  table::Store store = make_store(layout, kRule);
  fill(store, rows, [](size_t, double) {});
  const double memory = peak_resident_bytes();
  const double start = monotonic_seconds();
  std::promise<std::pair<checkpoint::PartFile, std::string>> ended;
  checkpoint::PartWriter writer({checkpoint::part_path(folder, 0), store.bytes() / 8, 100,
                                 [](uint64_t) {},
                                 [&](const checkpoint::PartFile& part, const std::string& error) {
                                   ended.set_value({part, error});
                                 }});
  table::Sweep sweep(store, store.shards(), table::Sweep::Kind::kSnapshot,
                     [&](std::span<const std::byte> piece) { writer.add(piece); });
  double& longest = figures["longest_step_seconds"];
  for (double due = start; !writer.wants_more() || sweep.advance();) {
    if (monotonic_seconds() >= due) {
      take_step(store, sweep, store.updates());
      longest = std::max(longest, monotonic_seconds() - due);
      due = std::max(due + kStepSeconds, monotonic_seconds());
    } else if (!writer.wants_more()) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
  writer.finish();
  const auto [part, error] = ended.get_future().get();
  if (!error.empty()) throw Error("{}", error);
  figures["save_bytes_per_second"] =
      static_cast<double>(part.sum.bytes) / (monotonic_seconds() - start);
  figures["memory_ratio"] = peak_resident_bytes() / memory;
  return part;
}

void uncache(const Path& path) {
  ::posix_fadvise(File::open(path).descriptor(), 0, 0, POSIX_FADV_DONTNEED);
}

// Whole pages, past the page cache where that can be had.
double disk_seconds(File file, uint64_t bytes, bool writes) {
  struct alignas(4096) Block {
    std::array<std::byte, 4 << 20> bytes{std::byte{1}};
  };
  const auto block = std::make_unique<Block>();
  file.set_direct(true);
  return seconds_of([&] {
    for (uint64_t at = 0; at + sizeof(Block) <= bytes; at += sizeof(Block)) {
      writes ? file.write(block->bytes) : file.read_at(at, block->bytes);
    }
    if (writes) file.sync();
  });
}

}  // namespace

Figures save_and_load(size_t table_rows, const std::string& folder) {
  Figures figures;
  checkpoint::Manifest manifest;
  manifest.parts.push_back(save(table_rows, folder, figures));
  const uint64_t size = manifest.parts[0].sum.bytes;
  const auto bytes = static_cast<double>(size);
  const Path path = checkpoint::part_path(folder, 0);
  uncache(path);
  figures["read_bytes_per_second"] = bytes / disk_seconds(File::open(path), size, false);
  uncache(path);
  const Layout layout = make_layout(1);
  table::Store store = make_store(layout, kRule);
  table::PieceCodec codec(store);
  Pulse pulse;
  figures["load_bytes_per_second"] =
      bytes / seconds_of([&] {
        checkpoint::read_part(folder, manifest, 0, pulse, [&](const table::Piece& piece) {
          codec.absorb(piece, store.shards());
        });
      });
  invariant(store.row_count() == table_rows);
  std::filesystem::remove(path);
  figures["write_bytes_per_second"] = bytes / disk_seconds(File::create(path), size, true);
  std::filesystem::remove(path);
  return figures;
}

}  // namespace flotilla::bench
