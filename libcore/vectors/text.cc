// word2vec's and GloVe's text, and Paddle's saved sparse tables.
#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "vectors/lines.h"
#include "vectors/readers.h"

namespace flotilla::vectors {
namespace {

using Words = std::vector<std::string_view>;

// A row of Paddle's: its id, slot, unseen days, delta score, shows, clicks, first weight and that
// one's sum of squares. Once it has its further weights, those and their sum follow.
constexpr size_t kShortWords = 8;
constexpr size_t kFirstWeight = 6;
// Up to 2.2: its id, count, unseen days and whether it is admitted, and then its values.
constexpr size_t kOldHeadWords = 4;

void split_words(std::string_view line, const char* blanks, Words& words) {
  words.clear();
  for (size_t end = 0, start = 0; (start = line.find_first_not_of(blanks, end)) != line.npos;) {
    end = line.find_first_of(blanks, start);
    words.push_back(line.substr(start, end - start));
  }
}

void parse_floats(const Lines& lines, std::span<const std::string_view> words, float* out) {
  for (const std::string_view word : words) {
    const double number = parse_number(word).value_or(INFINITY);
    if (std::abs(number) > FLT_MAX)
      lines.refuse(quote(word) + " is not a finite number; vectors must be text, with points");
    *out++ = static_cast<float>(number);
  }
}

uint64_t parse_feasign(const Lines& lines, std::string_view word) {
  uint64_t id = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), id);
  if (error != std::errc() || end != word.end())
    lines.refuse(quote(word) +
                 " is not an id of Paddle's; set `vector_format` to the file's format");
  return id;
}

}  // namespace

// A key may hold spaces, unless it would then look like a vector that is too wide.
void read_word2vec(const Reading& reading) {
  Lines lines(reading.file, reading.patience);
  Words words;
  std::vector<float> vector(reading.width);
  std::optional<int64_t> promised;
  int64_t count = 0;
  while (const std::optional<std::string_view> line = lines.next()) {
    split_words(*line, " \t", words);
    if (words.empty()) continue;
    const int64_t width = words.size() == 2 ? parse_integer(words[1]).value_or(0) : 0;
    if (count == 0 && !promised && width > 0 && (reading.width > 1 || words[1] == "1")) {
      promised = parse_integer(words[0]);
      if (promised && std::cmp_not_equal(width, reading.width))
        lines.refuse(wrong_width(static_cast<size_t>(width), reading.width));
      if (promised) continue;
    }
    if (words.size() <= reading.width ||
        (words.size() > reading.width + 1 && parse_number(words[words.size() - reading.width - 1])))
      lines.refuse(wrong_width(words.size() - 1, reading.width));
    const std::span numbers = std::span(words).last(reading.width);
    parse_floats(lines, numbers, vector.data());
    if (const auto id = reading.keying.id_of(trim({line->data(), numbers[0].data()})))
      reading.visit(*id, vector);
    ++count;
  }
  if (promised && promised != count)
    throw InputError("{} says that it has {} vectors, and has {}; copy it again", reading.file.path,
                     *promised, count);
}

bool is_old_paddle(std::string_view line) {
  const size_t last_tab = line.rfind('\t');
  return std::cmp_equal(std::ranges::count(line, '\t'), kOldHeadWords) &&
         line.find(',') > last_tab && line.find(',') != line.npos;
}

std::optional<bool> joins_paddle_weights(const Reading& reading) {
  Lines lines(reading.file, reading.patience);
  Words words;
  while (const std::optional<std::string_view> line = lines.next()) {
    if (is_old_paddle(*line) || reading.width == 1) return true;
    split_words(*line, " \t", words);
    if (words.size() > kShortWords) return words.size() == kShortWords + reading.width;
  }
  return std::nullopt;
}

void read_paddle(const Reading& reading, std::optional<bool> joins) {
  Lines lines(reading.file, reading.patience);
  Words words;
  std::vector<float> vector(reading.width);
  const size_t first = joins.value_or(true) ? 1 : 0;
  while (const std::optional<std::string_view> line = lines.next()) {
    split_words(*line, " \t,", words);
    if (words.empty()) continue;
    const uint64_t id = parse_feasign(lines, words[0]);
    const std::span all(words);
    std::ranges::fill(vector, 0);
    if (is_old_paddle(*line)) {
      const size_t values = words.size() - std::min(words.size(), kOldHeadWords);
      if (values < reading.width) lines.refuse(wrong_width(values, reading.width));
      parse_floats(lines, all.subspan(kOldHeadWords, reading.width), vector.data());
    } else if (words.size() < kShortWords) {
      lines.refuse("this is no row of a table with Paddle's CTR accessor and its AdaGrad");
    } else {
      parse_floats(lines, all.subspan(kFirstWeight, first), vector.data());
      const size_t further = words.size() > kShortWords ? words.size() - kShortWords - 1 : 0;
      if (further > 0 && reading.width > 1 && further != reading.width - first)
        lines.refuse(wrong_width(further + 1, reading.width));
      parse_floats(lines, all.subspan(kShortWords, std::min(further, reading.width - first)),
                   vector.data() + first);
    }
    const std::optional<int64_t>& buckets = reading.keying.feature.hash_size;
    reading.visit(buckets ? id % static_cast<uint64_t>(*buckets) : id, vector);
  }
}

}  // namespace flotilla::vectors
