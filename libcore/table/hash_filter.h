#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace flotilla::table {

// A Bloom filter whose four bits for a hash lie in one word. With a byte for each hash in it, it
// mistakes one in thirty of the others.
class HashFilter {
 public:
  // Empties it.
  void reset(size_t bytes) { words_.assign(std::max<size_t>(bytes / sizeof(uint64_t), 1), 0); }
  bool is_unused() const { return words_.empty(); }

  // These need a `reset` before.
  void add(uint64_t hash) { words_[place_of(hash)] |= bits_of(hash); }
  bool may_have(uint64_t hash) const { return (~words_[place_of(hash)] & bits_of(hash)) == 0; }

 private:
  size_t place_of(uint64_t hash) const { return (hash >> 32) * words_.size() >> 32; }
  static uint64_t bits_of(uint64_t hash) {
    uint64_t bits = 0;
    for (int i = 0; i < 4; ++i) bits |= uint64_t{1} << (hash >> (6 * i) & 63);
    return bits;
  }

  std::vector<uint64_t> words_;
};

}  // namespace flotilla::table
