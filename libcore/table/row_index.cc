#include "table/row_index.h"

#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace flotilla::table {
namespace {

constexpr size_t kChunkFloats = 32 << 10;  // At most, unless one row is longer.
constexpr unsigned kMostDepth = 24;        // The rest of a tag chooses the bucket.

[[noreturn]] void refuse_full() {
  throw Error(
      "a table has more rows than one thread of a pserver can hold, which is 4 billion; add "
      "pservers, or raise their trainer.thread_num");
}

}  // namespace

RowIndex::RowIndex(size_t row_floats, Arena& arena)
    : arena_(arena),
      stride_(kIdFloats + row_floats),
      chunk_bits_(static_cast<unsigned>(std::bit_width(kChunkFloats / stride_ / 2))),
      chunk_mask_((size_t{1} << chunk_bits_) - 1),
      directory_{make_segment(0)} {}

RowIndex::Segment RowIndex::make_segment(unsigned depth) {
  fills_.push_back({0, depth});
  return {static_cast<Buckets*>(arena_.allocate(sizeof(Buckets))), fills_.size() - 1};
}

size_t RowIndex::number_of(uint64_t id, uint64_t hash) const {
  const uint32_t tag = tag_of(hash);
  const Buckets& buckets = *segment_of(tag).buckets;
  for (size_t at = tag;; ++at) {
    const Bucket& bucket = buckets[at % kBuckets];
    for (uint32_t bits = match_8(bucket.tags.data(), tag); bits != 0; bits &= bits - 1) {
      const size_t number = bucket.numbers[std::countr_zero(bits)];
      if (id_of(row(number)) == id) return number;
    }
    if (bucket.tags.back() == 0) return size_;
  }
}

float* RowIndex::insert(uint64_t id, uint64_t hash) {
  const uint32_t tag = tag_of(hash);
  if (size_ > UINT32_MAX) refuse_full();
  while (fills_[segment_of(tag).number].size >= kBuckets * 6) split(tag);
  if (size_ >> chunk_bits_ == chunks_.size()) {
    chunks_.push_back(static_cast<float*>(arena_.allocate(stride_ * sizeof(float) << chunk_bits_)));
  }
  link(tag, static_cast<uint32_t>(size_));
  float* made = row(size_++);
  peak_ = std::max(peak_, size_);
  std::memcpy(made - kIdFloats, &id, sizeof id);
  return made;
}

void RowIndex::keep_if(const std::function<bool(uint64_t id)>& is_kept) {
  for (const Segment segment : directory_) {
    if (std::exchange(fills_[segment.number].size, 0) > 0) *segment.buckets = {};
  }
  const size_t before = std::exchange(size_, 0);
  for (size_t number = 0; number < before; ++number) {
    const uint64_t id = id_of(row(number));
    if (!is_kept(id)) continue;
    std::memmove(row(size_) - kIdFloats, row(number) - kIdFloats, stride_ * sizeof(float));
    link(tag_of(mix(id)), static_cast<uint32_t>(size_++));
  }
  for (size_t number = size_; number < before; ++number) {
    std::fill_n(row(number) - kIdFloats, stride_, 0.0F);
  }
}

void RowIndex::erase(std::span<const uint32_t> numbers) {
  for (size_t i = numbers.size(); i-- > 0;) {
    float* hole = row(numbers[i]);
    float* last = row(--size_);
    unlink(tag_of(mix(id_of(hole))), numbers[i]);
    if (hole != last) {
      const uint32_t tag = tag_of(mix(id_of(last)));
      const auto [at, place] = locate(tag, size_);
      (*segment_of(tag).buckets)[at % kBuckets].numbers[place] = numbers[i];
      std::memcpy(hole - kIdFloats, last - kIdFloats, stride_ * sizeof(float));
    }
    std::fill_n(last - kIdFloats, stride_, 0.0F);
  }
}

void RowIndex::trim() {
  for (size_t first = size_; first < peak_; first = (first | chunk_mask_) + 1) {
    const size_t rows = (first | chunk_mask_) + 1 - first;
    Arena::release(std::as_writable_bytes(std::span(row(first) - kIdFloats, rows * stride_)));
  }
  peak_ = size_;
}

std::pair<size_t, size_t> RowIndex::locate(uint32_t tag, size_t number) const {
  const Buckets& buckets = *segment_of(tag).buckets;
  for (size_t at = tag;; ++at) {
    const Bucket& bucket = buckets[at % kBuckets];
    for (uint32_t bits = match_8(bucket.tags.data(), tag); bits != 0; bits &= bits - 1) {
      if (bucket.numbers[std::countr_zero(bits)] == number) return {at, std::countr_zero(bits)};
    }
  }
}

// A search ends at the first bucket that has room, so an entry that has passed the gap moves back
// into it.
void RowIndex::unlink(uint32_t tag, size_t number) {
  Buckets& buckets = *segment_of(tag).buckets;
  --fills_[segment_of(tag).number].size;
  size_t at = 0;
  size_t place = 0;
  std::tie(at, place) = locate(tag, number);
  const auto fill_gap = [&](const Bucket& from, size_t entry) {
    buckets[at % kBuckets].tags[place] = from.tags[entry];
    buckets[at % kBuckets].numbers[place] = from.numbers[entry];
  };
  for (size_t next = at + 1; buckets[(next - 1) % kBuckets].tags.back() != 0; ++next) {
    const Bucket& later = buckets[next % kBuckets];
    const auto has_passed = [&](uint32_t own) {
      return own != 0 && (next - own) % kBuckets >= next - at;
    };
    const auto entry =
        static_cast<size_t>(std::ranges::find_if(later.tags, has_passed) - later.tags.begin());
    if (entry == later.tags.size()) continue;
    fill_gap(later, entry);
    at = next;
    place = entry;
  }
  Bucket& bucket = buckets[at % kBuckets];
  const auto last =
      static_cast<size_t>(std::countr_zero(match_8(bucket.tags.data(), 0) | 256U) - 1);
  fill_gap(bucket, last);
  bucket.tags[last] = 0;
}

void RowIndex::link(uint32_t tag, uint32_t number) {
  Buckets& buckets = *segment_of(tag).buckets;
  size_t at = tag;
  while (buckets[at % kBuckets].tags.back() != 0) ++at;
  Bucket& bucket = buckets[at % kBuckets];
  const auto free = static_cast<size_t>(std::countr_zero(match_8(bucket.tags.data(), 0)));
  bucket.tags[free] = tag;
  bucket.numbers[free] = number;
  ++fills_[segment_of(tag).number].size;
}

void RowIndex::split(uint32_t tag) {
  const Segment lower = segment_of(tag);
  const unsigned depth = fills_[lower.number].depth;
  if (depth == kMostDepth) refuse_full();
  if (depth == depth_) {
    directory_.resize(2 * directory_.size());
    for (size_t at = directory_.size(); at-- > 0;) directory_[at] = directory_[at / 2];
    ++depth_;
  }
  const size_t half = size_t{1} << (depth_ - depth - 1);
  std::fill_n(&directory_[position_of(tag) / (2 * half) * (2 * half) + half], half,
              make_segment(depth + 1));
  fills_[lower.number] = {0, depth + 1};
  for (const Bucket& bucket : std::exchange(*lower.buckets, {})) {
    for (size_t i = 0; i < bucket.tags.size() && bucket.tags[i] != 0; ++i) {
      link(bucket.tags[i], bucket.numbers[i]);
    }
  }
}

}  // namespace flotilla::table
