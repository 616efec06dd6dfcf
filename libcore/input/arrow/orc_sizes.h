// The ORC library takes no memory pool, and unpacks lists and text of any length. So their lengths
// are read here first, to choose a batch that fits.
#pragma once

#include <memory>

#include "input/arrow/orc_stream.h"

namespace flotilla::input::apache {

// It throws a std::runtime_error if the file makes no sense.
class OrcSizes {
 public:
  // `tail` is the file's postscript and footer, as the library gives them.
  OrcSizes(arrow::io::RandomAccessFile& file, std::string_view tail);
  ~OrcSizes();

  struct Batch {
    size_t stripe = 0;
    std::span<const std::string> columns;  // The outermost.
    uint64_t rows = 0;
  };
  // No column of any such batch has more bytes, unpacked.
  struct Bytes {
    uint64_t dictionary = 0;  // Which is unpacked whole, whatever the batch.
    uint64_t values = 0;
    uint64_t spelled = 0;  // If each of its values were the longest in the dictionary.
  };
  Bytes most_bytes(const Batch& batch) const;

 private:
  struct Column {
    uint64_t kind = 0;
    std::vector<uint64_t> children;
    std::vector<std::string> names;  // Of the children.
  };
  struct Stripe {
    uint64_t offset = 0;
    uint64_t footer_offset = 0;
    uint64_t footer_bytes = 0;
  };
  // Where a stripe has the lengths of a column's values.
  struct Lengths {
    uint64_t offset = 0;
    uint64_t bytes = 0;
    uint64_t encoding = 0;
    uint64_t dictionary_size = 0;
  };

  OrcStream open(uint64_t offset, uint64_t bytes) const;
  std::vector<Lengths> find_lengths(const Stripe& stripe) const;
  uint64_t largest_sum(const Lengths& lengths, uint64_t count) const;
  void weigh(std::span<const Lengths> lengths, uint64_t column, uint64_t values, Bytes& most) const;

  arrow::io::RandomAccessFile& file_;
  std::unique_ptr<arrow::util::Codec> codec_;
  uint64_t chunk_bytes_ = 256 << 10;
  bool is_readable_ = true;
  std::vector<Column> columns_;
  std::vector<Stripe> stripes_;
};

}  // namespace flotilla::input::apache
