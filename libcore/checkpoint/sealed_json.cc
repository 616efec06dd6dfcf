#include "checkpoint/sealed_json.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"

namespace flotilla::checkpoint {
namespace {

constexpr size_t kMaxSealedBytes = size_t{64} << 20;
constexpr std::string_view kSealStart = ",\n  \"xxh3\": ";

std::string sealed(std::string_view body) {
  return fmt::format("{}{}\"{:016x}\"\n}}\n", body, kSealStart, hash_text(body));
}

}  // namespace

void write_sealed(const Path& path, Format format, const Json& fields) {
  Json json{{"format", format.name}, {"version", format.version}};
  json.update(fields);
  const std::string text = json.dump(2, ' ', false, Json::error_handler_t::replace);
  write_file_atomically(path, sealed(std::string_view(text).substr(0, text.rfind('\n'))));
}

void read_sealed(const Path& path, Format format, const std::function<void(const Json&)>& read) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) throw Damaged("{} is missing", path.string());
  const std::string text = read_file(path, kMaxSealedBytes);
  try {
    const Json json = Json::parse(text);
    if (json.at("format") == format.name && json.at("version").get<int>() > format.version) {
      throw InputError("{} has format version {}, and this release reads {}; upgrade Flotilla",
                       path.string(), json.at("version").dump(), format.version);
    }
    if (json.at("format") != format.name ||
        text != sealed(std::string_view(text).substr(0, text.rfind(kSealStart)))) {
      throw Damaged("{} is damaged or was edited: it does not match its checksum", path.string());
    }
    read(json);
  } catch (const Json::exception&) {
    throw Damaged("{} is damaged: it is not the JSON that was written", path.string());
  }
}

}  // namespace flotilla::checkpoint
