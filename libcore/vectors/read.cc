#include <charconv>

#include "base/text.h"
#include "data/encoder.h"
#include "vectors/lines.h"
#include "vectors/readers.h"

namespace flotilla::vectors {
namespace {

Format format_of(const input::FileInfo& file, const input::Patience& patience) {
  const input::Options plain;
  const auto stream = input::open_stream(file, plain, patience);
  if (stream->peek(4) == "PAR1") return Format::kParquet;
  if (stream->peek(6) == "\x93NUMPY") return Format::kNpy;
  const bool is_part = Path(file.path).filename().string().starts_with("part-");
  return is_part || is_old_paddle(Lines(file, patience).next().value_or("")) ? Format::kPaddle
                                                                             : Format::kWord2vec;
}

}  // namespace

Path keys_beside(Path array) {
  return array.replace_extension(".keys.txt");
}

std::optional<uint64_t> Keying::id_of(std::string_view key) const {
  uint64_t id = 0;
  if (key.starts_with(kIdPrefix)) {
    const auto [end, error] = std::from_chars(key.begin() + kIdPrefix.size(), key.end(), id);
    if (error == std::errc() && end == key.end()) return id;
  }
  return data::id_of_key(data, feature, input::Cell::of_text(key));
}

std::string wrong_width(size_t found, size_t wanted) {
  return fmt::format("the vector has {}, and the parameter {}; give both one width",
                     counted(found, "value"), wanted);
}

void read(const Source& source, const Keying& keying, size_t width, const input::Patience& patience,
          const Visit& visit) {
  std::vector<input::FileInfo> files = input::find_files({source.path}, "`vectors`", {}, patience);
  const bool is_lone = files.size() == 1;
  std::erase_if(files, [&](const input::FileInfo& each) {
    return !is_lone && (each.path.ends_with(".meta") || each.path.ends_with(".keys.txt"));
  });
  uint64_t count = 0;
  const Visit counting = [&](uint64_t id, std::span<const float> vector) {
    ++count;
    visit(id, vector);
  };
  std::optional<bool> joins;
  for (const input::FileInfo& file : files) {
    const Reading reading{file, keying, width, patience, counting};
    const Format format =
        source.format == Format::kAuto ? format_of(file, patience) : source.format;
    if (format != Format::kNpy && !source.keys.empty())
      throw InputError("`vector_keys` is for a .npy file, and {} is none; remove it", file.path);
    for (size_t i = 0; format == Format::kPaddle && !joins && i < files.size(); ++i)
      joins = joins_paddle_weights({files[i], keying, width, patience, counting});
    if (format == Format::kParquet) read_parquet(reading);
    if (format == Format::kNpy) read_npy(reading, source.keys);
    if (format == Format::kWord2vec) read_word2vec(reading);
    if (format == Format::kPaddle) read_paddle(reading, joins = joins.value_or(true));
  }
  if (count == 0)
    throw InputError("{} has no vector whose key {} could hold; correct `vectors`", source.path,
                     quote(keying.feature.name));
}

}  // namespace flotilla::vectors
