#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/prefetch.h"
#include "tensor/items.h"

namespace flotilla::data {

struct Recipe;

// Parsed rows, example after example.
struct Examples {
  explicit Examples(const Recipe& recipe);

  // Makes room for one more example, which counts once it is closed.
  void make_room() {
    if (size == rows.size()) grow();
    items.resize(item_count());
    item_ids.resize(items.size());
  }
  void close() { item_ends[size++] = static_cast<uint32_t>(items.size()); }

  size_t item_count() const { return items_before(size); }
  std::span<const Item> all_items() const { return std::span(items).first(item_count()); }
  size_t items_before(size_t index) const { return index > 0 ? item_ends[index - 1] : 0; }
  std::span<const std::string> tags_of(size_t index) const {
    return std::span(tags).subspan(index * tag_width, tag_width);
  }

  // Starts to bring an example into the cache.
  void fetch(size_t index) const {
    const auto lines = [&](const auto& values, size_t width) {
      const auto bytes = std::as_bytes(std::span(values).subspan(index * width, width));
      for (size_t at = 0; at < std::min<size_t>(bytes.size(), 256) + 63; at += 64)
        prefetch(bytes.data() + at);
    };
    prefetch(labels.data() + index * label_width);
    lines(dense, dense_width);
    lines(ids, sparse_width);
    lines(present, sparse_width);
  }

  void append(const Examples& from, size_t index);

  size_t label_width;
  size_t dense_width;
  size_t sparse_width;
  size_t tag_width;
  bool has_weights;
  size_t size = 0;
  std::vector<uint64_t> rows;  // Their numbers in the data. Only a lane's batch has them.
  std::vector<std::string> tags;
  std::vector<float> labels;  // NaN where an optional one is missing.
  std::vector<float> weights;
  std::vector<float> dense;
  std::vector<uint64_t> ids;
  std::vector<uint8_t> present;  // Every 64-bit value is an id, so none can stand for "missing".
  std::vector<Item> items;
  std::vector<uint64_t> item_ids;
  std::vector<uint32_t> item_ends;  // For each example.

 private:
  void grow();
};

}  // namespace flotilla::data
