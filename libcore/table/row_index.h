#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include "base/match.h"
#include "base/prefetch.h"
#include "table/arena.h"

namespace flotilla::table {

// Rows of one table, found by id or by the order in which they came. A row lies in an arena, just
// after its id, and moves only in `keep_if` and `erase`.
//
// The index is extendible hashing. An entry is a row's number and its tag, which is 32 bits of its
// hash. The tag's top bits choose a segment, and its low bits a bucket there. A full segment splits
// in two by tags alone, so growing takes microseconds at any size. Segments are 3/8 to 3/4 full,
// which costs 11 to 21 bytes a row. A `hash` is always `mix(id)`.
class RowIndex {
 public:
  static constexpr size_t kIdFloats = 2;

  RowIndex(size_t row_floats, Arena& arena);

  static uint64_t id_of(const float* row) {
    uint64_t id = 0;
    std::memcpy(&id, row - kIdFloats, sizeof id);
    return id;
  }

  size_t size() const { return size_; }
  float* row(size_t number) const {
    return chunks_[number >> chunk_bits_] + (number & chunk_mask_) * stride_ + kIdFloats;
  }

  // `size()` if there is no such row.
  size_t number_of(uint64_t id, uint64_t hash) const;
  float* find(uint64_t id, uint64_t hash) const {
    const size_t number = number_of(id, hash);
    return number < size_ ? row(number) : nullptr;
  }
  // A new row of zeros, for an id that has none.
  float* insert(uint64_t id, uint64_t hash);

  // Removes the other rows, and numbers the rest anew. Later rows reuse the memory.
  void keep_if(const std::function<bool(uint64_t id)>& is_kept);
  // The numbers rise. The last rows take their places, and all others stay where they are.
  void erase(std::span<const uint32_t> numbers);
  // Gives back the memory of the rows that have gone.
  void trim();

  // The stages of a search that does not wait for memory. The guess is nearly always the row, if
  // there is one. It may be null.
  void prefetch_bucket(uint64_t hash) const { prefetch(&home(tag_of(hash))); }
  float* guess(uint64_t hash) const {
    const Bucket& bucket = home(tag_of(hash));
    const uint32_t matches = match_8(bucket.tags.data(), tag_of(hash));
    return matches != 0 ? row(bucket.numbers[std::countr_zero(matches)]) : nullptr;
  }
  // Of its id and its first `floats`, or as many of those as a few cache lines hold.
  static void prefetch_row(const float* row, size_t floats) {
    prefetch(row - kIdFloats);
    prefetch(row + std::min<size_t>(floats - 1, 14));
    prefetch(row + std::min<size_t>(floats - 1, 30));
  }

 private:
  static constexpr size_t kBuckets = 256;  // In a segment.

  // It fills from the front, and once full spills into the next. A tag of 0 is no entry.
  struct Bucket {
    std::array<uint32_t, 8> tags;
    std::array<uint32_t, 8> numbers;
  };
  using Buckets = std::array<Bucket, kBuckets>;
  struct Segment {
    Buckets* buckets;
    size_t number;  // Of its entry in `fills_`.
  };
  // It lies apart from the buckets, where it would cost an insertion another miss of the cache.
  struct Fill {
    uint32_t size;
    unsigned depth;  // How many top bits the segment's tags share.
  };

  static uint32_t tag_of(uint64_t hash) { return std::max(static_cast<uint32_t>(hash), 1U); }
  size_t position_of(uint32_t tag) const { return uint64_t{tag} << depth_ >> 32; }
  Segment segment_of(uint32_t tag) const { return directory_[position_of(tag)]; }
  const Bucket& home(uint32_t tag) const { return (*segment_of(tag).buckets)[tag % kBuckets]; }
  Segment make_segment(unsigned depth);
  void link(uint32_t tag, uint32_t number);
  // The bucket, counted on from the tag's own, and the place in it.
  std::pair<size_t, size_t> locate(uint32_t tag, size_t number) const;
  void unlink(uint32_t tag, size_t number);
  void split(uint32_t tag);

  Arena& arena_;
  const size_t stride_;
  const unsigned chunk_bits_;
  const size_t chunk_mask_;
  std::vector<float*> chunks_;
  std::vector<Fill> fills_;
  std::vector<Segment> directory_;  // For each value of a tag's top `depth_` bits.
  unsigned depth_ = 0;
  size_t size_ = 0;
  size_t peak_ = 0;  // Since it was trimmed.
};

}  // namespace flotilla::table
