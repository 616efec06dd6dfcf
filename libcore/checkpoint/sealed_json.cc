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

std::string seal(Format format, const Json& fields) {
  Json json{{"format", format.name}, {"version", format.version}};
  json.update(fields);
  const std::string text = json.dump(2, ' ', false, Json::error_handler_t::replace);
  return sealed(std::string_view(text).substr(0, text.rfind('\n')));
}

void write_sealed(const Path& path, Format format, const Json& fields) {
  write_file_atomically(path, seal(format, fields));
}

void read_sealed(const Path& path, Format format, const ReadFields& read, const Storage& storage) {
  if (!storage.exists(path)) throw Damaged("{} is missing", path.string());
  unseal(storage.read(path, kMaxSealedBytes), path, format, read);
}

void unseal(const std::string& text, const std::string& name, Format format,
            const ReadFields& read) {
  try {
    const Json json = Json::parse(text);
    if (json.at("format") == format.name && json.at("version").get<int>() > format.version) {
      throw InputError("{} has format version {}, and this release reads {}; upgrade Flotilla",
                       name, json.at("version").dump(), format.version);
    }
    if (json.at("format") != format.name ||
        text != sealed(std::string_view(text).substr(0, text.rfind(kSealStart)))) {
      throw Damaged("{} is damaged or was edited: it does not match its checksum", name);
    }
    read(json);
  } catch (const Json::exception&) {
    throw Damaged("{} is damaged: it is not the JSON that was written", name);
  }
}

}  // namespace flotilla::checkpoint
