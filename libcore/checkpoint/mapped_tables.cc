#include "checkpoint/mapped_tables.h"

#include <algorithm>
#include <deque>

#include "base/prefetch.h"

namespace flotilla::checkpoint {

struct MappedTables::Folder {
  Folder(const ModelManifest& manifest, const Layout& layout)
      : fingerprint(manifest.fingerprint()), tables(layout.tables.size()) {
    for (const auto& [name, sum] : manifest.files) {
      if (name.starts_with("tables-"))
        add(manifest.folder / name, layout, !manifest.edition.base.empty());
    }
  }

  void add(const Path& path, const Layout& layout, bool is_delta) {
    const TensorReader file(path);
    const std::byte* start = files.emplace_back(path).bytes().data();
    const auto ids_of = [&](const std::string& name) {
      const size_t count = file.info(name).bytes() / sizeof(uint64_t);
      if (count >= UINT32_MAX)
        throw InputError("{} has over 4 billion rows of a table; train on more pservers",
                         path.string());
      return std::span(
          reinterpret_cast<const uint64_t*>(start + file.locate({name, Type::kU64, {count}})),
          count);
    };
    for (size_t t = 0; t < tables.size(); ++t) {
      Stretch& rows = tables[t].emplace_back(Stretch{ids_of(ids_tensor(layout.tables[t]))});
      for (const size_t p : layout.tables[t].parameters) {
        const Parameter& own = layout.parameters[p];
        rows.weights.push_back(reinterpret_cast<const float*>(
            start + file.locate({own.name, Type::kF32, {rows.ids.size(), own.size()}})));
      }
      if (is_delta) tables[t].push_back({ids_of(removed_tensor(layout.tables[t]))});
    }
  }

  const std::string fingerprint;
  std::deque<Mapping> files;
  std::vector<std::vector<Stretch>> tables;
};

// Open addressing. A slot has 12 bits of the hash, 20 of the stretch and 32 of the row, or is 0.
class MappedTables::Index {
 public:
  // Of an id that comes twice, the first counts.
  Index(std::span<const std::shared_ptr<const Folder>> folders, size_t table, Pulse& pulse) {
    size_t count = 0;
    for (const auto& folder : folders) {
      for (const Stretch& each : folder->tables[table]) count += each.ids.size();
    }
    slots_.resize(count + count / 2 + 1);
    for (const auto& folder : folders) {
      for (const Stretch& each : folder->tables[table]) add(each, pulse);
    }
  }

  bool is_empty() const { return slots_.size() == 1; }
  void fetch(uint64_t id) const { prefetch(&slots_[home_of(id)]); }
  Row find(uint64_t id) const { return row_at(slots_[place_of(id)]); }

  template <class Visit>
  void for_rows(const Visit& visit) const {
    for (const uint64_t slot : slots_) {
      if (const Row row = row_at(slot)) visit(row);
    }
  }

 private:
  static constexpr int kTagShift = 52;
  static constexpr size_t kMostStretches = 1 << 20;
  static constexpr size_t kAhead = 16;

  static uint64_t tag_of(uint64_t id) { return mix(id) << kTagShift; }
  size_t home_of(uint64_t id) const {
    __extension__ using Wide = unsigned __int128;
    return static_cast<size_t>(Wide{mix(id)} * slots_.size() >> 64);
  }

  Row row_at(uint64_t slot) const {
    if (slot == 0) return {};
    return {stretches_[(slot >> 32) % kMostStretches], (slot & UINT32_MAX) - 1};
  }

  // Its slot, or the free one that it would take.
  size_t place_of(uint64_t id) const {
    for (size_t at = home_of(id);; at = at + 1 < slots_.size() ? at + 1 : 0) {
      const uint64_t slot = slots_[at];
      if (slot == 0 || ((slot ^ tag_of(id)) >> kTagShift == 0 && row_at(slot).id() == id))
        return at;
    }
  }

  void add(const Stretch& stretch, Pulse& pulse) {
    if (stretches_.size() == kMostStretches)
      throw InputError("the model rests on too many deltas; lower publish.base_every");
    const uint64_t number = stretches_.size();
    stretches_.push_back(&stretch);
    for (size_t row = 0; row < stretch.ids.size(); ++row) {
      if (row % kRowsAtOnce == 0) pulse.beat();
      if (row + kAhead < stretch.ids.size()) fetch(stretch.ids[row + kAhead]);
      uint64_t& slot = slots_[place_of(stretch.ids[row])];
      if (slot == 0) slot = tag_of(stretch.ids[row]) | number << 32 | (row + 1);
    }
  }

  std::vector<const Stretch*> stretches_;
  std::vector<uint64_t> slots_;
};

MappedTables::MappedTables(const SavedModel& model, const Layout& layout, Pulse& pulse,
                           const MappedTables* earlier)
    : layout_(layout) {
  const auto open = [&](const ModelManifest& manifest) {
    for (size_t i = 0; earlier != nullptr && i < earlier->folders_.size(); ++i) {
      if (earlier->folders_[i]->fingerprint == manifest.fingerprint()) return earlier->folders_[i];
    }
    return std::make_shared<const Folder>(manifest, layout);
  };
  std::ranges::transform(model.chain(), std::back_inserter(folders_), open);
  const auto index = [&](std::span<const std::shared_ptr<const Folder>> folders) {
    std::vector<Index> all;
    all.reserve(layout.tables.size());
    for (size_t t = 0; t < layout.tables.size(); ++t) all.emplace_back(folders, t, pulse);
    return all;
  };
  const std::span all(folders_);
  base_ = earlier != nullptr && earlier->folders_.back() == folders_.back()
              ? earlier->base_
              : std::make_shared<const std::vector<Index>>(index(all.last(1)));
  changes_ = index(all.first(all.size() - 1));
}

MappedTables::~MappedTables() = default;

MappedTables::Row MappedTables::find(size_t table, uint64_t id) const {
  const Row changed = changes_[table].is_empty() ? Row() : changes_[table].find(id);
  return changed.stretch != nullptr ? changed : (*base_)[table].find(id);
}

std::span<const float> MappedTables::weights(Row row, size_t parameter) const {
  const Parameter& own = layout_.parameters[parameter];
  const std::vector<size_t>& all = layout_.tables[own.table].parameters;
  const float* first =
      row.stretch->weights[static_cast<size_t>(std::ranges::find(all, parameter) - all.begin())];
  return {first + row.number * own.shape[0], own.shape[0]};
}

std::vector<MappedTables::Row> MappedTables::all_rows(size_t table) const {
  std::vector<Row> rows;
  changes_[table].for_rows([&](Row row) { rows.push_back(row); });
  (*base_)[table].for_rows([&](Row row) {
    if (changes_[table].find(row.id()).stretch == nullptr) rows.push_back(row);
  });
  std::ranges::sort(rows, {}, &Row::id);
  return rows;
}

// Each pass starts the reads of the next.
void MappedTables::read_rows(table::Keys keys, float* rows) const {
  thread_local std::vector<Row> found;
  found.resize(keys.ids.size());
  const auto for_ids = [&](const auto& visit) {
    for (size_t t = 0, at = 0; t < keys.counts.size(); ++t) {
      for (const size_t end = at + keys.counts[t]; at < end; ++at) visit(t, at);
    }
  };
  const auto for_weights = [&](size_t table, Row row, const auto& visit) {
    for (size_t i = 0; row && i < row.stretch->weights.size(); ++i) {
      const Parameter& own = layout_.parameters[layout_.tables[table].parameters[i]];
      visit(row.stretch->weights[i] + row.number * own.shape[0], own);
    }
  };
  for_ids([&](size_t table, size_t at) { (*base_)[table].fetch(keys.ids[at]); });
  for_ids([&](size_t table, size_t at) {
    found[at] = find(table, keys.ids[at]);
    for_weights(table, found[at],
                [](const float* from, const Parameter& /*own*/) { prefetch(from); });
  });
  for_ids([&](size_t table, size_t at) {
    for_weights(table, found[at], [&](const float* from, const Parameter& own) {
      std::copy_n(from, own.shape[0], rows + own.offset);
    });
    rows += layout_.tables[table].width;
  });
}

}  // namespace flotilla::checkpoint
