#include "watch/event_file.h"

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/host.h"

namespace flotilla::watch {
namespace {

constexpr const char* kFilePrefix = "events.out.tfevents.";
constexpr size_t kMaxEventFileBytes = size_t{256} << 20;

// The first byte of each field that is used: its number, and its protobuf wire type.
constexpr char kTime = 1 << 3 | 1;
constexpr char kStep = 2 << 3;
constexpr char kVersion = 3 << 3 | 2;
constexpr char kSummary = 5 << 3 | 2;
constexpr char kSessionLog = 7 << 3 | 2;
constexpr char kStatus = 1 << 3;
constexpr char kValue = 1 << 3 | 2;
constexpr char kTag = 1 << 3 | 2;
constexpr char kSimpleValue = 2 << 3 | 5;

template <class Number>
std::string fixed(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

template <class Number>
Number fixed_at(std::string_view bytes, size_t offset) {
  Number number{};
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 128; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}

std::string nested(char field, const std::string& bytes) {
  return field + varint(bytes.size()) + bytes;
}

// CRC-32C, masked as TFRecord has it.
std::string record_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return fixed<uint32_t>(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8);
}

// It knows only the layout that `add` writes, in which every length takes one byte.
std::optional<Scalar> parse_scalar(std::string_view event) {
  constexpr size_t kBeforeStep = 10;
  constexpr size_t kBeforeTag = 6;
  constexpr size_t kAfterTag = 5;
  Scalar scalar;
  size_t at = kBeforeStep;
  for (unsigned shift = 0; at < event.size() && shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(event[at++]);
    scalar.step |= uint64_t{byte & 127U} << shift;
    if (byte < 128) break;
  }
  if (at + kBeforeTag + kAfterTag > event.size() || event[at] != kSummary) return std::nullopt;
  scalar.time = fixed_at<double>(event, 1);
  scalar.tag = event.substr(at + kBeforeTag, event.size() - at - kBeforeTag - kAfterTag);
  scalar.value = fixed_at<float>(event, event.size() - sizeof(float));
  return scalar;
}

std::set<Path> list_event_files(const Path& folder) {
  std::set<Path> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(kFilePrefix) &&
        entry.path().extension() == ".flotilla")
      files.insert(entry.path());
  }
  return files;
}

// The oldest files make room for it.
File create_event_file(const Path& folder) {
  constexpr uint64_t kMostBytes = 4 * EventFile::kFullBytes;
  constexpr uint64_t kLeastCountedBytes = 32 << 10;
  make_folder(folder);
  const std::set<Path> files = list_event_files(folder);
  std::error_code ignored;
  uint64_t bytes = 0;
  for (const Path& file : std::vector(files.rbegin(), files.rend())) {
    if (bytes >= kMostBytes) std::filesystem::remove(file, ignored);
    bytes += std::clamp<uint64_t>(file_size(file, ignored), kLeastCountedBytes, kMostBytes);
  }
  return File::create(folder / fmt::format("{}{:.6f}.flotilla", kFilePrefix, wall_seconds()));
}

}  // namespace

EventFile::EventFile(const Path& folder) : file_(create_event_file(folder)) {
  append(wall_seconds(), 0, nested(kVersion, "brain.Event:2"));
}

void EventFile::append(double time, uint64_t step, const std::string& fields) {
  const std::string event = kTime + fixed(time) + kStep + varint(step) + fields;
  const std::string length = fixed<uint64_t>(event.size());
  const std::string record = length + record_checksum(length) + event + record_checksum(event);
  file_.write(std::as_bytes(std::span(record)));
}

void EventFile::add(const Scalar& scalar, bool is_result) {
  constexpr char kStart = 1;
  if (std::exchange(last_step_, scalar.step) > scalar.step)
    append(scalar.time, scalar.step + (is_result ? 1 : 0), nested(kSessionLog, {kStatus, kStart}));
  append(scalar.time, scalar.step,
         nested(kSummary,
                nested(kValue, nested(kTag, scalar.tag) + kSimpleValue + fixed(scalar.value))));
}

std::vector<Scalar> EventFile::read_all(const Path& folder) {
  constexpr size_t kHead = 12;
  constexpr size_t kTail = 4;
  std::vector<Scalar> scalars;
  for (const Path& file : list_event_files(folder)) {
    const std::string contents = read_file(file, kMaxEventFileBytes);
    for (std::string_view rest = contents; rest.size() >= kHead + kTail;) {
      const auto size = fixed_at<uint64_t>(rest, 0);
      if (size > rest.size() - kHead - kTail) break;
      const std::string_view event = rest.substr(kHead, size);
      if (rest.substr(kHead + size, kTail) != record_checksum(event)) break;
      if (auto scalar = parse_scalar(event)) scalars.push_back(std::move(*scalar));
      rest.remove_prefix(kHead + size + kTail);
    }
  }
  return scalars;
}

}  // namespace flotilla::watch
