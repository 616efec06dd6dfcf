// The safetensors format: an 8-byte length, a JSON table of the tensors, and then their bytes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/storage.h"

namespace flotilla::checkpoint {

enum class Type { kF32, kU64, kF16, kI8 };  // The last two are only written.

struct TensorInfo {
  uint64_t bytes() const;

  std::string name;
  Type type = Type::kF32;
  std::vector<size_t> shape;
};

struct FileSum {
  uint64_t bytes = 0;
  std::string checksum;
};

// Writes tensors one after another, in any number of pieces.
class TensorWriter {
 public:
  TensorWriter(const Path& path, const std::vector<TensorInfo>& tensors,
               const Storage& storage = *local_storage());
  void append(std::span<const std::byte> bytes);
  // Once this returns, the file is on disk.
  FileSum finish();

 private:
  std::unique_ptr<Storage::Sink> file_;
  Checksum checksum_;
  uint64_t written_ = 0;
  uint64_t expected_ = 0;
};

// Throws InputError for a file that is malformed, or that lacks what is asked for.
class TensorReader {
 public:
  explicit TensorReader(const Path& path, const Storage& storage = *local_storage());

  bool has(const std::string& name) const { return tensors_.contains(name); }
  const TensorInfo& info(const std::string& name) const;
  // Where it starts in the file. It must be like `expected`, and aligned.
  uint64_t locate(const TensorInfo& expected) const;

  // Reads elements [first, first + into.size()) of a tensor.
  void read(const std::string& name, uint64_t first, std::span<float> into) const;
  void read(const std::string& name, uint64_t first, std::span<uint64_t> into) const;

 private:
  struct Entry {
    TensorInfo info;
    uint64_t offset;
  };
  void read(const std::string& name, Type type, uint64_t offset, std::span<std::byte> into) const;

  Path path_;
  std::unique_ptr<Storage::Source> file_;
  std::map<std::string, Entry> tensors_;
};

}  // namespace flotilla::checkpoint
