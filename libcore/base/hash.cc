#include "base/hash.h"

#ifdef __clang_analyzer__  // It finds paths through xxHash that cannot be taken.
#define XXH_STATIC_LINKING_ONLY
#else
#define XXH_INLINE_ALL
#endif
#include <fmt/core.h>
#include <xxhash.h>

#include <bit>
#include <random>

namespace flotilla {

namespace {

[[gnu::noinline]] uint64_t hash_long_text(std::string_view text) {
  return XXH3_64bits(text.data(), text.size());
}

}  // namespace

// Most ids are short, and their way is quickest with the other out of the function.
[[gnu::flatten]] uint64_t hash_text(std::string_view text) {
  return text.size() <= 16 ? XXH3_64bits(text.data(), text.size()) : hash_long_text(text);
}

// A Feistel network permutes the next power of four; walking its cycle comes back into range.
uint64_t xxh64(std::string_view text) {
  return XXH64(text.data(), text.size(), 0);
}

uint64_t permute(uint64_t seed, uint64_t size, uint64_t index) {
  constexpr uint64_t kRounds = 6;
  const auto half = static_cast<unsigned>(std::bit_width(size - 1) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t next = left ^ (draw(seed, right * kRounds + round) & mask);
      left = right;
      right = next;
    }
    index = (left << half) | right;
  } while (index >= size);
  return index;
}

std::string random_hex(size_t bytes) {
  std::random_device source("/dev/urandom");
  std::string hex;
  for (size_t i = 0; i < bytes; ++i) hex += fmt::format("{:02x}", source() & 0xFF);
  return hex;
}

void Digest::add(uint64_t key, std::span<const std::byte> item) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(item.data(), item.size(), key);
  add(Digest{hash.low64, hash.high64});
}

void Digest::add(const Digest& other) {
  low += other.low;
  high += other.high;
}

std::string Digest::hex() const {
  return fmt::format("{:016x}{:016x}", high, low);
}

struct Checksum::State {
  XXH3_state_t xxh3;
};

Checksum::Checksum() : state_(std::make_unique<State>()) {
  XXH3_64bits_reset(&state_->xxh3);
}

Checksum::~Checksum() = default;

void Checksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(&state_->xxh3, bytes.data(), bytes.size());
}

std::string Checksum::hex() const {
  return fmt::format("{:016x}", XXH3_64bits_digest(&state_->xxh3));
}

}  // namespace flotilla
