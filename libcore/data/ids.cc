// The encoder's way from cells to ids. Stored models depend on these ids: they never change.
#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "base/hash.h"
#include "base/text.h"
#include "data/encoder.h"

namespace flotilla::data {
namespace {

using input::Cell;
using Pooling = Feature::Pooling;

// A negative number is its two's complement, as programs with signed 64-bit ids write them.
uint64_t own_id(std::string_view text, const Datum& value) {
  const bool is_negative = text.starts_with('-');
  uint64_t id = 0;
  const auto [end, error] = std::from_chars(text.begin() + (is_negative ? 1 : 0), text.end(), id);
  if (error != std::errc() || end != text.end() || (is_negative && id > uint64_t{1} << 63))
    value.refuse(quote(text) +
                 " is not a whole number of 64 bits; correct it, or remove `hash: false`");
  return is_negative ? 0 - id : id;
}

float weight_of(const Datum& value) {
  const std::optional<double> number = value.number();
  if (!number) value.refuse("an id's weight is missing");
  return static_cast<float>(std::clamp(*number, -1e39, 1e39));
}

}  // namespace

// Sets `items_`, with their weights.
void Encoder::take_items(const input::Row& row, const Recipe::Source& source) {
  const Feature& feature = *source.feature;
  const Datum whole = value(row, source.column, feature);
  const auto most = static_cast<size_t>(options_.max_ids);
  whole.items(items_, most);
  if (source.weights) {
    const Datum all = value(row, *source.weights, feature);
    all.items(weights_, most);
    const auto is_there = [&](const Cell& item) {
      return !whole.with(item).category(room_).empty();
    };
    if (std::ranges::none_of(items_, is_there)) return;
    if (weights_.size() != items_.size())
      all.refuse(fmt::format("it holds {} for {}", counted(weights_.size(), "weight"),
                             counted(items_.size(), "id")));
    for (size_t i = 0; i < items_.size(); ++i) {
      if (is_there(items_[i])) items_[i].weight *= weight_of(all.with(weights_[i]));
    }
  }
  for (Cell& item : items_) {
    const size_t mark = feature.weight_separator && item.is_text()
                            ? item.text().rfind(*feature.weight_separator)
                            : std::string_view::npos;
    if (mark == std::string_view::npos) continue;
    const float weight = weight_of(whole.with(
        Cell::of_text(trim(item.text().substr(mark + feature.weight_separator->size())))));
    item = Cell::of_text(trim(item.text().substr(0, mark)));
    item.weight = weight;
  }
}

// An id of a cross is drawn from those of its parts, in their order.
void Encoder::cross(const input::Row& row, const Recipe::Source& source,
                    std::vector<Token>& tokens) {
  collect(row, source.parts[0], tokens);
  for (const Recipe::Source& part : std::span(source.parts).subspan(1)) {
    collect(row, part, part_);
    if (std::cmp_greater(tokens.size() * part_.size(), options_.max_ids))
      throw BadCell{part.column,
                    "its cross has more ids than the limit; raise data.max_ids, or set a `length`"};
    product_.clear();
    for (const Token& left : tokens) {
      for (const Token& right : part_) {
        product_.push_back({draw(left.id, right.id), left.weight * right.weight,
                            static_cast<uint32_t>(words_.size())});
        if (keeps_words_) words_.push_back(words_[left.word] + " x " + words_[right.word]);
      }
    }
    tokens.swap(product_);
  }
}

void Encoder::collect(const input::Row& row, const Recipe::Source& source,
                      std::vector<Token>& tokens) {
  const Feature& feature = *source.feature;
  tokens.clear();
  source.parts.empty() ? take_items(row, source) : cross(row, source, tokens);
  for (size_t i = 0; source.parts.empty() && i < items_.size(); ++i) {
    Datum item = value(row, source.column, feature).with(items_[i]);
    std::string_view text;
    if (feature.time == TimePart::kNone && !feature.buckets_ids()) {
      text = item.category(room_);
    } else if (const std::optional<double> number = number_of(item)) {
      const auto bucket =
          std::ranges::upper_bound(feature.boundaries, *number) - feature.boundaries.begin();
      text = text_of(
          Cell::of_signed(feature.buckets_ids() ? bucket : static_cast<int64_t>(*number)), room_);
    }
    if (text.empty() || items_[i].weight == 0) continue;
    tokens.push_back({feature.hash ? hash_text(text) : own_id(text, item), items_[i].weight,
                      static_cast<uint32_t>(words_.size())});
    if (keeps_words_) words_.push_back(quotes_words_ ? quote(text) : std::string(text));
  }
  if (const auto extra = std::ssize(tokens) - feature.length.value_or(INT64_MAX); extra > 0) {
    const auto first = feature.keep == Feature::Keep::kLast ? tokens.begin() : tokens.end() - extra;
    tokens.erase(first, first + extra);
  }
  double total = 0;
  for (Token& token : tokens) {
    if (feature.hash_size) token.id %= static_cast<uint64_t>(*feature.hash_size);
    total += feature.pooling == Pooling::kMean ? token.weight
                                               : static_cast<double>(token.weight) * token.weight;
  }
  if (feature.pooling == Pooling::kMean || feature.pooling == Pooling::kSqrtN) {
    if (total == 0) tokens.clear();
    const double divisor = feature.pooling == Pooling::kMean ? total : std::sqrt(total);
    for (Token& token : tokens) token.weight = static_cast<float>(token.weight / divisor);
  }
  if (!std::ranges::all_of(tokens, [](const Token& token) { return std::isfinite(token.weight); }))
    throw BadCell{(source.parts.empty() ? source : source.parts[0]).column,
                  "an id's weight is not a finite number; correct it"};
}

// A history is padded on the side from which it is cut, so that its other end is always in one
// place.
void Encoder::write_tokens(const input::Row& row, const Recipe::Source& source, size_t cell,
                           Examples& out) {
  const Feature& feature = *source.feature;
  const bool is_ordered = feature.pooling == Pooling::kNone;
  const size_t start = out.size * out.sparse_width;
  std::fill_n(&out.present[start + cell], feature.cells(), 0);
  if (source.is_unread) return;
  collect(row, source, tokens_);
  if (is_ordered && feature.keep == Feature::Keep::kLast) cell += feature.cells() - tokens_.size();
  for (const Token& token : tokens_) {
    if (token.weight == 1 && (is_ordered || tokens_.size() == 1)) {
      out.ids[start + cell] = token.id;
      out.present[start + cell] = 1;
    } else {
      out.items.push_back(
          {static_cast<uint32_t>(out.size), static_cast<uint32_t>(cell), token.weight});
      out.item_ids.push_back(token.id);
    }
    cell += is_ordered ? 1 : 0;
  }
  if (std::cmp_greater(out.items.size() - out.item_count(), options_.max_ids)) {
    throw BadCell{(source.parts.empty() ? source : source.parts[0]).column,
                  fmt::format("the row's lists hold more than the limit of {} ids; shorten them, "
                              "or raise data.max_ids",
                              with_commas(static_cast<uint64_t>(options_.max_ids)))};
  }
}

void Encoder::write_ids(const input::Row& row, Examples& out) {
  uint64_t* ids = out.ids.data() + out.size * out.sparse_width;
  uint8_t* present = out.present.data() + out.size * out.sparse_width;
  const std::string_view* texts = options_.missing.empty() ? row.texts : nullptr;
  const uint32_t* places = row.places;
  size_t at = 0;
  for (const Recipe::Source& source : recipe_.sparse) {
    const bool is_at_hand = texts != nullptr && source.is_plain;
    std::string_view text = is_at_hand ? texts[places[source.column]] : "";
    if (!is_at_hand || may_be_respelled(text)) [[unlikely]] {
      const Cell cell = source.is_plain ? row[source.column] : Cell::of_list({});
      if (cell.is_list()) {
        write_tokens(row, source, at, out);
        at += source.feature->cells();
        continue;
      }
      const bool is_as_written = cell.is_text() && options_.missing.empty() &&
                                 (cell.size == 0 || !may_be_respelled(cell.text()));
      text = is_as_written ? cell.text() : value(row, source.column, plain_).category(room_);
    }
    ids[at] = hash_text(text);
    present[at++] = text.empty() ? 0 : 1;
  }
}

std::optional<uint64_t> id_of_key(const DataOptions& options, const Feature& feature,
                                  Cell key) try {
  const Datum value{key, 0, input::Decimal::kPoint, options, feature};
  std::string room;
  const std::string_view text = value.category(room);
  if (text.empty()) return std::nullopt;
  const uint64_t id = feature.hash ? hash_text(text) : own_id(text, value);
  return feature.hash_size ? id % static_cast<uint64_t>(*feature.hash_size) : id;
} catch (const BadCell&) {
  return std::nullopt;
}

void Encoder::collect_words(const input::Row& row, const Recipe::Source& source, bool quotes) {
  words_.clear();
  keeps_words_ = true;
  quotes_words_ = quotes;
  collect(row, source, tokens_);
  keeps_words_ = false;
}

void Encoder::name_ids(const input::Row& row, const Recipe::Source& source, const NamedId& visit) {
  collect_words(row, source, false);
  for (const Token& token : tokens_) visit(token.id, words_[token.word]);
}

std::string Encoder::describe_ids(const input::Row& row, const Recipe::Source& source) {
  collect_words(row, source, true);
  std::vector<std::string> parts;
  parts.reserve(tokens_.size());
  for (const Token& token : tokens_) {
    parts.push_back(fmt::format("{}#{:016x}{}", words_[token.word], token.id,
                                token.weight == 1 ? "" : fmt::format("*{:.6g}", token.weight)));
  }
  return parts.empty() ? "(missing)" : parts.size() == 1 ? parts[0] : "[" + join(parts, ",") + "]";
}

}  // namespace flotilla::data
