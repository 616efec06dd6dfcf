#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/prefetch.h"
#include "data/options.h"

namespace flotilla::data {

// The cells of `data.id` and `data.content`.
struct Tag {
  std::string id;
  std::string content;
};

// Parsed rows, example after example.
struct Examples {
  explicit Examples(const DataOptions& options)
      : dense_width(options.dense.size()),
        sparse_width(options.sparse.size()),
        has_ids(options.id),
        has_tags(options.id || options.content) {}

  // Makes room for one more example, which counts once `size` is raised.
  void make_room() {
    if (size < labels.size()) return;
    const size_t capacity = std::max<size_t>(64, 2 * size);
    labels.resize(capacity);
    rows.resize(capacity);
    tags.resize(has_tags ? capacity : 0);
    dense.resize(capacity * dense_width);
    ids.resize(capacity * sparse_width);
    present.resize(capacity * sparse_width);
  }

  // Starts to bring an example into the cache.
  void fetch(size_t index) const {
    const auto lines = [&](const auto& values, size_t width) {
      const auto bytes = std::as_bytes(std::span(values).subspan(index * width, width));
      for (size_t at = 0; at < std::min<size_t>(bytes.size(), 256) + 63; at += 64)
        prefetch(bytes.data() + at);
    };
    prefetch(labels.data() + index);
    lines(dense, dense_width);
    lines(ids, sparse_width);
    lines(present, sparse_width);
  }

  void append(const Examples& from, size_t index) {
    make_room();
    const auto copy = [&](const auto& source, auto& target, size_t width) {
      std::copy_n(source.data() + index * width, width, target.data() + size * width);
    };
    copy(from.labels, labels, 1);
    copy(from.dense, dense, dense_width);
    copy(from.ids, ids, sparse_width);
    copy(from.present, present, sparse_width);
    if (has_tags) tags[size] = from.tags[index];
    ++size;
  }

  size_t dense_width;
  size_t sparse_width;
  bool has_ids;  // In its tags.
  bool has_tags;
  size_t size = 0;
  std::vector<uint64_t> rows;  // Their numbers in the data. Only a lane's batch has them.
  std::vector<Tag> tags;
  std::vector<float> labels;
  std::vector<float> dense;
  std::vector<uint64_t> ids;
  std::vector<uint8_t> present;  // Every 64-bit value is an id, so none can stand for "missing".
};

}  // namespace flotilla::data
