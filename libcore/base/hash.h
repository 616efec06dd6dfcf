// Hashes and seeded randomness. Stored models depend on these values: they never change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace flotilla {

// XXH3, 64 bits, seed 0.
uint64_t hash_text(std::string_view text);

// XXH64, seed 0, by which Paddle samples its dumps.
uint64_t xxh64(std::string_view text);

// SplitMix64's finaliser: a bijection in which every input bit reaches every output bit.
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Random bits that follow from a seed and a counter. The result can seed further draws.
constexpr uint64_t draw(uint64_t seed, uint64_t counter) {
  return mix(mix(seed) + (counter + 1) * 0x9E3779B97F4A7C15);
}

// Uniform in [0, 1).
constexpr double unit_interval(uint64_t bits) {
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

// Where `index` goes in a seeded permutation of [0, size). It needs no memory.
uint64_t permute(uint64_t seed, uint64_t size, uint64_t index);

// Bits from the operating system, for secrets and identities.
std::string random_hex(size_t bytes);

// A 128-bit hash of a set of items, whatever their order and however the set was divided.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  void add(uint64_t key, std::span<const std::byte> item);
  void add(const Digest& other);
  std::string hex() const;
  bool operator==(const Digest&) const = default;
};

// XXH3 of a stream of bytes.
class Checksum {
 public:
  Checksum();
  ~Checksum();
  void add(std::span<const std::byte> bytes);
  std::string hex() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace flotilla
