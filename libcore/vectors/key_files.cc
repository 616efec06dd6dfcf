#include "vectors/key_files.h"

#include <charconv>
#include <unordered_set>

#include "base/text.h"
#include "vectors/lines.h"

namespace flotilla::vectors {
namespace {

constexpr std::string_view kKeysHeader = "flotilla-keys 1";

std::string escaped(std::string_view text) {
  std::string cell;
  append_escaped(text, cell);
  return cell;
}

std::string unescaped(std::string_view cell) {
  std::string text;
  for (size_t at = 0; at < cell.size(); ++at) {
    const size_t kind = cell[at] == '\\' && at + 1 < cell.size()
                            ? std::string_view("tnr\\").find(cell[++at])
                            : std::string::npos;
    text += kind != std::string::npos ? "\t\n\r\\"[kind] : cell[at];
  }
  return text;
}

}  // namespace

void write_keys(const data::Recipe& recipe, const input::FileInfo& data, size_t number,
                const std::vector<std::string>& tables, const input::Patience& patience,
                Storage::Sink& out) {
  constexpr size_t kWriteBytes = 1 << 20;
  constexpr size_t kMostRemembered = 1 << 20;  // Beyond these a key may be written again.
  std::string text = fmt::format("{}\n", kKeysHeader);
  const auto flush = [&] {
    out.append(std::as_bytes(std::span(text)));
    text.clear();
  };
  std::unordered_set<uint64_t> written;
  data::Reader reader(recipe, data, number, patience);
  for (uint64_t row = 0; reader.next(); ++row) {
    for (size_t feature = 0; feature < tables.size(); ++feature) {
      try {
        if (tables[feature].empty()) continue;
        reader.name_ids(feature, [&](uint64_t id, const std::string& key) {
          if (written.insert(draw(id, feature)).second)
            text += fmt::format("{}\t{}\t{}\n", escaped(tables[feature]), id, escaped(key));
        });
      } catch (const data::BadRow&) {
        break;
      }
    }
    if (written.size() > kMostRemembered) written.clear();
    if (text.size() >= kWriteBytes) flush();
    if (row % data::kRowsPerMark == 0) patience.beat();
  }
  flush();
  out.finish();
}

// A file may have been cut short with its worker, and was then written again or never trained.
std::unordered_map<uint64_t, std::string> read_keys(const Path& folder, const std::string& table,
                                                    const input::Patience& patience) {
  std::unordered_map<uint64_t, std::string> keys;
  const std::string start = escaped(table) + '\t';
  for (const input::FileInfo& file : input::list_files(folder, "", {}, patience)) {
    Lines lines(file, patience);
    if (lines.next().value_or(kKeysHeader) != kKeysHeader)
      lines.refuse("this is not a file of keys that this release reads; upgrade Flotilla");
    while (std::optional<std::string_view> line = lines.next()) {
      if (!line->starts_with(start)) continue;
      uint64_t id = 0;
      const char* end = std::from_chars(line->begin() + start.size(), line->end(), id).ptr;
      if (end != line->end()) keys.emplace(id, unescaped({end + 1, line->end()}));
    }
  }
  return keys;
}

}  // namespace flotilla::vectors
