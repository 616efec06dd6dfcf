#include "checkpoint/safetensors.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::checkpoint {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::array kTypeNames{"F32", "U64", "F16", "I8"};
constexpr std::array<uint64_t, 4> kTypeBytes{4, 8, 2, 1};

}  // namespace

uint64_t TensorInfo::bytes() const {
  uint64_t total = kTypeBytes.at(static_cast<size_t>(type));
  for (const size_t extent : shape) total *= extent;
  return total;
}

TensorWriter::TensorWriter(const Path& path, const std::vector<TensorInfo>& tensors,
                           const Storage& storage)
    : file_(storage.create(path)) {
  nlohmann::json table = nlohmann::json::object();
  uint64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    table[tensor.name] = {{"dtype", kTypeNames.at(static_cast<size_t>(tensor.type))},
                          {"shape", tensor.shape},
                          {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string header = table.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t length = header.size();
  expected_ = sizeof length + length + offset;
  append(std::as_bytes(std::span(&length, 1)));
  append(std::as_bytes(std::span(header)));
}

void TensorWriter::append(std::span<const std::byte> bytes) {
  file_->append(bytes);
  checksum_.add(bytes);
  written_ += bytes.size();
}

FileSum TensorWriter::finish() {
  invariant(written_ == expected_);
  file_->finish();
  return {written_, checksum_.hex()};
}

TensorReader::TensorReader(const Path& path, const Storage& storage)
    : path_(path), file_(storage.open(path)) {
  const auto refuse = [&](std::string_view why) {
    throw InputError("{} is not a sound safetensors file: {}", path.string(), why);
  };
  uint64_t length = 0;
  file_->read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  const uint64_t rest = file_->size() - sizeof length;
  if (length > kMaxHeaderBytes || length > rest) refuse("its header is too long");
  std::string header(length, ' ');
  file_->read_at(sizeof length, std::as_writable_bytes(std::span(header)));
  try {
    const auto table = nlohmann::json::parse(header);
    for (const auto& [name, entry] : table.items()) {
      if (name == "__metadata__") continue;
      const std::string dtype = entry.at("dtype");
      if (dtype != "F32" && dtype != "U64") refuse(quote(name) + " is neither F32 nor U64");
      const TensorInfo info{name, dtype == "F32" ? Type::kF32 : Type::kU64, entry.at("shape")};
      const uint64_t begin = entry.at("data_offsets").at(0);
      const uint64_t end = entry.at("data_offsets").at(1);
      if (begin > end || end > rest - length || end - begin != info.bytes()) {
        refuse(quote(name) + " does not fit its place");
      }
      tensors_[name] = {info, sizeof length + length + begin};
    }
  } catch (const nlohmann::json::exception& error) {
    refuse(error.what());
  }
}

const TensorInfo& TensorReader::info(const std::string& name) const {
  if (!has(name)) throw InputError("{} has no tensor {}", path_.string(), quote(name));
  return tensors_.at(name).info;
}

uint64_t TensorReader::locate(const TensorInfo& expected) const {
  const TensorInfo& own = info(expected.name);
  const uint64_t offset = tensors_.at(expected.name).offset;
  if (own.type != expected.type || own.shape != expected.shape ||
      offset % kTypeBytes.at(static_cast<size_t>(own.type)) != 0)
    throw InputError("{}: the tensor {} has the wrong type, size or place", path_.string(),
                     quote(own.name));
  return offset;
}

void TensorReader::read(const std::string& name, Type type, uint64_t offset,
                        std::span<std::byte> into) const {
  if (info(name).type != type || offset + into.size() > info(name).bytes()) {
    throw InputError("{}: the tensor {} has the wrong type or size", path_.string(), quote(name));
  }
  file_->read_at(tensors_.at(name).offset + offset, into);
}

void TensorReader::read(const std::string& name, uint64_t first, std::span<float> into) const {
  read(name, Type::kF32, first * sizeof(float), std::as_writable_bytes(into));
}

void TensorReader::read(const std::string& name, uint64_t first, std::span<uint64_t> into) const {
  read(name, Type::kU64, first * sizeof(uint64_t), std::as_writable_bytes(into));
}

}  // namespace flotilla::checkpoint
