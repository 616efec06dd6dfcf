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
