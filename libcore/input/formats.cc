#include "input/formats.h"

#include <array>

#include "base/log.h"
#include "base/text.h"
#include "input/outline.h"

namespace flotilla::input {
namespace {

std::optional<Format> signed_format(std::string_view start) {
  // A header of text may start with the same letters.
  const auto is_binary = [&](size_t at) {
    return start.size() <= at || (start[at] < ' ' && std::string_view("\t\r\n").find(start[at]) ==
                                                         std::string_view::npos);
  };
  if (start.starts_with("PAR1") && is_binary(4)) return Format::kParquet;
  if (start.starts_with("ORC") && start.size() == 8 &&
      (is_binary(3) || is_binary(4) || is_binary(5) || is_binary(6) || is_binary(7)))
    return Format::kOrc;
  if (start.starts_with("\x93NUMPY")) return Format::kNpy;
  if (start.size() >= 4 && start[0] == 0 && start[1] == 0 && start[2] >= 0x08 && start[2] <= 0x0E)
    return Format::kIdx;
  return std::nullopt;
}

void refuse_foreign(const std::string& path, std::string_view start) {
  constexpr std::array<std::pair<std::string_view, const char*>, 8> kSignatures{{
      {"BZh91AY", "is compressed with bzip2; set data.pipe_command: bzcat"},
      {"\xFD"
       "7zXZ",
       "is compressed with xz; set data.pipe_command: xzcat"},
      {"\x04\x22\x4D\x18", "is compressed with LZ4; set data.pipe_command: lz4cat"},
      {"\x1F\x8B", "is compressed twice; set data.pipe_command: zcat"},
      {"PK\x03\x04", "is a zip archive or a spreadsheet; unpack it, or save it as CSV"},
      {"\xD0\xCF\x11\xE0", "is a spreadsheet; save it as CSV"},
      {"ARROW1", "is an Arrow or Feather file; save it as Parquet"},
      {"Obj\x01", "is Avro; save it as Parquet, or set data.pipe_command to a converter"},
  }};
  for (const auto& [signature, problem] : kSignatures) {
    if (start.starts_with(signature)) throw InputError("{} {}", path, problem);
  }
}

Format text_format(RecordScanner& records, const Query& query) {
  constexpr size_t kLines = 8;
  if (query.options.separator) return Format::kCsv;
  std::vector<std::string> lines;
  records.look_ahead([&](std::string_view line) {
    lines.emplace_back(trim(line));
    return lines.size() < kLines && line.find(',') == std::string_view::npos;
  });
  const std::string first = lines.empty() ? "" : lines[0];
  if (first.starts_with('{') &&
      (first.ends_with('}') || first.find("\":") != std::string::npos || first == "{"))
    return Format::kJsonLines;
  if (first == "[" || first.starts_with("[{"))
    return Format::kJsonLines;  // Which says what is wrong.
  return slot_format_of(lines, query).value_or(Format::kCsv);
}

// Settles the format, if that is `auto`.
std::unique_ptr<RecordScanner> open_records(const Opening& opening, std::unique_ptr<Stream> stream,
                                            Format& format) {
  const Options& options = opening.query.options;
  refuse_foreign(opening.file.path, stream->peek(8));
  auto records = std::make_unique<RecordScanner>(
      narrowed(std::move(stream), opening.file.path, options.encoding), opening.file.path, options);
  if (format == Format::kAuto) format = text_format(*records, opening.query);
  return records;
}

std::unique_ptr<Table> open_text(const Opening& opening, std::unique_ptr<Stream> stream,
                                 Format& format) {
  std::unique_ptr<RecordScanner> records = open_records(opening, std::move(stream), format);
  if (format <= Format::kTsv) return open_delimited(opening, std::move(records));
  std::unique_ptr<KeyedTable> table = format == Format::kJsonLines
                                          ? open_json_lines(opening, std::move(records))
                                          : open_slots(opening, std::move(records), format);
  if (!opening.query.is_surveyed.exchange(true)) table->survey();
  return table;
}

}  // namespace

KeyedTable::KeyedTable(const Opening& opening, std::unique_ptr<RecordScanner> records)
    : TextTable(opening, std::move(records)),
      values(query.columns().size()),
      cells_(values.size()) {}

Row KeyedTable::cut() {
  for (std::vector<Cell>& each : values) each.clear();
  take_apart(trim(scanner->record()));
  for (size_t column = 0; column < values.size(); ++column) {
    const std::vector<Cell>& own = values[column];
    if (own.empty()) {
      cells_[column] = partitions[column] ? Cell::of_text(*partitions[column]) : Cell();
    } else {
      cells_[column] = own.size() == 1 && own[0].weight == 1 ? own[0] : Cell::of_list(own);
    }
  }
  return {.cells = cells_.data(), .decimal = beside_points(query.options.decimal)};
}

// A name that is misspelt would otherwise be a column that is always missing.
void KeyedTable::survey() {
  constexpr size_t kRows = 1000;
  constexpr size_t kMostNamed = 5;
  size_t good = 0;
  size_t all = 0;
  surveys_ = true;
  scanner->look_ahead([&](std::string_view /*line*/) {
    try {
      cut();
      ++good;
    } catch (const BadRow&) {  // It is reported when its turn comes.
    }
    return ++all < kRows;
  });
  surveys_ = false;
  std::vector<std::string> absent;
  bool has_features = false;
  for (size_t column = 0; column < values.size() && good > 0; ++column) {
    const Query::Column& wanted = query.columns()[column];
    const bool is_there = partitions[column] || named_.contains(lowercase(wanted.name));
    if (!is_there) absent.push_back(wanted.name);
    has_features |= is_there && wanted.is_feature;
  }
  if (absent.empty()) return;
  const std::string advice = suggest(absent[0], names_);
  const std::string doubt = fmt::format("{}: its first {} have no {}", file.path,
                                        counted(all, "row"), join_some(absent, kMostNamed));
  if (!has_features && !names_.empty()) throw InputError("{}{}", doubt, advice);
  log::warning("{}, which will count as missing{}", doubt, advice);
}

std::optional<size_t> KeyedTable::want(std::string_view name) {
  constexpr size_t kMostNames = 100'000;
  if (surveys_ && names_.size() < kMostNames && named_.insert(lowercase(name)).second)
    names_.emplace_back(name);
  return query.find(name);
}

void KeyedTable::give(size_t column, Cell cell) {
  if (values[column].size() <= query.most_items) values[column].push_back(cell);
}

void KeyedTable::refuse(size_t word, std::string_view problem) const {
  throw bad_row(fmt::format("word {}", word + 1), problem);
}

BinaryTable::BinaryTable(const Opening& opening) : Table(opening), constants(partitions.size()) {
  for (size_t column = 0; column < partitions.size(); ++column) {
    if (partitions[column]) constants[column] = Cell::of_text(*partitions[column]);
  }
}

BadRow BinaryTable::bad_row(const std::string& column, std::string_view problem) const {
  std::string text;
  std::string room;
  for (size_t i = 0; current != nullptr && i < constants.size(); ++i)
    text += fmt::format("{}{}={}", i > 0 ? " " : "", query.columns()[i].name,
                        text_of(current[i], room));
  return {fmt::format("{}: row {}: {}: {}", file.path, row + 1, column, problem), file.path,
          row + 1, text};
}

// A binary file is read as what it says that it is, so that a job can move from text to Parquet.
std::unique_ptr<Table> open_table(const Opening& opening) {
  std::unique_ptr<Stream> stream =
      open_stream(opening.file, opening.query.options, opening.patience);
  const Format declared = opening.query.options.format;
  const std::optional<Format> own = signed_format(stream->peek(8));
  Format format = own.value_or(declared);
  if (!own && declared >= Format::kParquet) {
    throw InputError("{} does not start as {} files do; check it, or remove data.format",
                     opening.file.path, name_of(declared));
  }
  std::unique_ptr<Table> table;
  if (format >= Format::kIdx) {
    table = open_tensor(opening, std::move(stream));
  } else if (format >= Format::kParquet) {
    table = open_columnar(opening, std::move(stream), format);
  } else {
    table = open_text(opening, std::move(stream), format);
  }
  table->format = format;
  return table;
}

Outline outline_of(const FileInfo& file, const Options& options, const Patience& patience) {
  const Query nothing(options, {}, 0);
  const Opening opening{file, nothing, patience};
  std::unique_ptr<Stream> stream = open_stream(file, options, patience);
  if (Format format = options.format;
      format < Format::kParquet && !signed_format(stream->peek(8))) {
    const std::unique_ptr<RecordScanner> records = open_records(opening, std::move(stream), format);
    if (format <= Format::kTsv) return outline_delimited(*records, options);
  }
  const std::unique_ptr<Table> table = open_table(opening);
  return {table->format, table->names()};
}

}  // namespace flotilla::input
