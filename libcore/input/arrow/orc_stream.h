// One stream of an ORC stripe, unpacked a chunk at a time.
#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/util/type_fwd.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace flotilla::input::apache {

// It throws a std::runtime_error if the bytes make no sense.
class OrcStream {
 public:
  struct Packing {
    arrow::util::Codec* codec = nullptr;  // Null if the file is not compressed.
    uint64_t chunk_bytes = 0;             // The most that a chunk unpacks to.
  };

  OrcStream(arrow::io::RandomAccessFile& file, Packing packing, uint64_t offset, uint64_t bytes)
      : file_(file), packing_(packing), offset_(offset), left_(bytes) {}

  // The next chunk, which is empty only at the end.
  std::string_view take_chunk();
  // The same for a run of unsigned numbers, in the first run-length encoding or the second.
  std::span<const uint64_t> take_run(bool is_second_version);

 private:
  void read(uint64_t count, std::string& into);
  uint64_t take_bits(unsigned count);
  uint64_t take_varint();
  void take_values(uint64_t count, unsigned width);
  void take_plain_run();
  void take_packed_run();
  void take_patched(uint64_t count, unsigned width);
  void take_deltas(uint64_t count, unsigned width);

  arrow::io::RandomAccessFile& file_;
  const Packing packing_;
  uint64_t offset_;
  uint64_t left_;
  std::string stored_;
  std::string unpacked_;
  std::string_view chunk_;  // What the runs have not taken.
  unsigned byte_ = 0;
  unsigned bits_ = 0;  // That are left in it.
  std::vector<uint64_t> run_;
};

}  // namespace flotilla::input::apache
