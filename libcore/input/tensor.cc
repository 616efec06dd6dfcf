// Arrays in IDX and .npy files. The first axis counts the rows.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "input/formats.h"

namespace flotilla::input {
namespace {

constexpr uint64_t kMostRowValues = 1 << 20;

double half_value(uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

class Tensor {
 public:
  Tensor(std::unique_ptr<Stream> stream, std::string path)
      : stream_(std::move(stream)), path_(std::move(path)) {
    const std::vector<uint64_t> shape =
        stream_->peek(1) == "\x93" ? read_npy_header() : read_idx_header();
    if (shape.empty()) refuse("holds one number, and no rows");
    rows = shape[0];
    for (const uint64_t size : std::span(shape).subspan(1)) {
      if (size == 0 || size > kMostRowValues / width)
        refuse("has rows of no values, or of over 1,048,576");
      width *= size;
    }
    by_columns_ &= width > 1;
    if (by_columns_ && (shape.size() > 2 || stream_->access() != Access::kRandom))
      refuse("is in Fortran order; save numpy.ascontiguousarray of it");
    if (rows > UINT64_MAX / 2 / (width * size_)) refuse("is damaged: its shape is too large");
  }

  Access access() const { return stream_->access(); }

  // Only rising rows, if access is sequential.
  void read(uint64_t row, std::vector<Cell>& cells) {
    while (row < first_ || row >= first_ + count_)
      fill(access() == Access::kSequential ? first_ + count_ : row);
    cells.resize(width);
    for (size_t i = 0; i < width; ++i)
      cells[i] = value_at(by_columns_ ? i * count_ + (row - first_) : (row - first_) * width + i);
  }

  // Throws unless the stream ends with the last row.
  void finish() {
    std::vector<Cell> last;
    if (rows > 0) read(rows - 1, last);
    if (!by_columns_ && !stream_->peek(1).empty()) refuse("has more bytes than its shape needs");
  }

  uint64_t rows = 0;
  size_t width = 1;

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    throw InputError("{} {}", path_, problem);
  }

  void take(std::span<char> bytes) {
    if (stream_->read_fully(bytes) < bytes.size())
      refuse("is cut short; copy it again, or wait until it is complete");
  }

  std::string take_header(size_t size) {
    if (size > 1 << 20) refuse("is damaged: its header is too long");
    std::string bytes(size, '\0');
    take(bytes);
    start_ += size;
    return bytes;
  }

  static uint64_t bits_of(std::string_view bytes, bool is_big_endian) {
    uint64_t bits = 0;
    for (size_t i = 0; i < bytes.size(); ++i)
      bits =
          bits << 8 | static_cast<unsigned char>(bytes[is_big_endian ? i : bytes.size() - 1 - i]);
    return bits;
  }

  std::vector<uint64_t> read_idx_header() {
    const std::string magic = take_header(4);
    const size_t type = std::string_view("\x08\x09\x0B\x0C\x0D\x0E").find(magic[2]);
    if (magic[0] != 0 || magic[1] != 0 || type == std::string_view::npos)
      refuse("is neither IDX nor .npy");
    kind_ = "uiiiff"[type];
    size_ = std::array<size_t, 6>{1, 1, 2, 4, 4, 8}[type];
    is_big_endian_ = true;
    std::vector<uint64_t> shape(static_cast<unsigned char>(magic[3]));
    for (uint64_t& size : shape) size = bits_of(take_header(4), true);
    return shape;
  }

  // The header is a Python dict, such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2)}.
  std::vector<uint64_t> read_npy_header() {
    const size_t length_bytes = take_header(8)[6] == 1 ? 2 : 4;
    std::string header = take_header(bits_of(take_header(length_bytes), false));
    std::erase(header, ' ');
    const auto entry = [&](const std::string& opening, char closing) {
      const size_t at = header.find(opening);
      return at == std::string::npos ? "" : split(header.substr(at + opening.size()), closing)[0];
    };
    const std::string type = entry("'descr':'", '\'');
    const std::vector<std::string> known = split("b1 u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8", ' ');
    if (type.size() != 3 || !find_name(known, type.substr(1)) || type[1] == 'U')
      refuse("is not an array of plain numbers; save it as one, or as Parquet");
    is_big_endian_ = type[0] == '>';
    kind_ = type[1];
    size_ = static_cast<size_t>(type[2] - '0');
    by_columns_ = entry("'fortran_order':", ',') == "True";
    std::vector<uint64_t> shape;
    for (const std::string& size : split(entry("'shape':(", ')'), ',')) {
      if (!size.empty()) shape.push_back(static_cast<uint64_t>(parse_integer(size).value_or(-1)));
    }
    return shape;
  }

  void fill(uint64_t row) {
    constexpr size_t kBlockRows = 256;
    constexpr size_t kBlockBytes = 4 << 20;
    invariant(row < rows);
    const size_t count = std::min<uint64_t>(
        std::clamp<size_t>(kBlockBytes / (width * size_), 1, kBlockRows), rows - row);
    bytes_.resize(count * width * size_);
    if (!by_columns_ && row != first_ + count_) stream_->seek(start_ + row * width * size_);
    if (!by_columns_) take(bytes_);
    for (size_t i = 0; by_columns_ && i < width; ++i) {
      stream_->seek(start_ + (i * rows + row) * size_);
      take(std::span(bytes_).subspan(i * count * size_, count * size_));
    }
    first_ = row;
    count_ = count;
  }

  Cell value_at(size_t index) const {
    const uint64_t bits = bits_of({&bytes_[index * size_], size_}, is_big_endian_);
    const size_t unused = 64 - 8 * size_;
    if (kind_ == 'i') return Cell::of_signed(static_cast<int64_t>(bits << unused) >> unused);
    if (kind_ != 'f') return Cell::of_unsigned(bits);
    if (size_ == 8) return Cell::of_number(Cell::Kind::kDouble, std::bit_cast<double>(bits));
    return Cell::of_number(
        Cell::Kind::kFloat,
        size_ == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : half_value(bits));
  }

  const std::unique_ptr<Stream> stream_;
  const std::string path_;
  char kind_ = 'u';  // As NumPy has it.
  size_t size_ = 1;
  bool is_big_endian_ = false;
  bool by_columns_ = false;
  uint64_t start_ = 0;
  std::string bytes_;  // Of the rows [first_, first_ + count_).
  uint64_t first_ = 0;
  size_t count_ = 0;
};

// A row is the column `values`, or with `data.columns` a column for each value. Labels that are not
// among those come from a second file.
class TensorTable final : public BinaryTable {
 public:
  TensorTable(const Opening& opening, std::unique_ptr<Stream> stream)
      : BinaryTable(opening),
        data_(std::move(stream), file.path),
        names_(query.options.columns),
        cells_(constants) {
    rows = data_.rows;
    const auto is_label = [&](const std::string& name) {
      return find_name(query.labels, name).has_value();
    };
    if (names_.size() != data_.width) std::erase_if(names_, is_label);
    if (!query.options.columns.empty() && names_.size() != data_.width) {
      throw InputError("{} has {} in a row, but data.columns has {}; correct that", file.path,
                       counted(data_.width, "value"), query.options.columns.size());
    }
    if (names_.empty()) names_ = {"values"};
    const size_t own = names_.size();
    const auto is_apart = [&](const std::string& label) {
      return query.find(label) && !find_name(names_, label);
    };
    if (std::ranges::any_of(query.labels, is_apart)) open_labels();
    for (size_t column = 0; column < cells_.size(); ++column) {
      const auto place = locate(column, names_, file.path);
      if (place) sources_.push_back({column, *place >= own, *place >= own ? *place - own : *place});
    }
  }

  bool next() override {
    if (BinaryTable::next()) {
      // A shape that the bytes do not bear out is found early, however large it is.
      if (row % kRowsChecked == kRowsChecked - 1) data_.read(row, values_);
      return true;
    }
    data_.finish();
    if (labels_) labels_->finish();
    return false;
  }

  Row cut() override {
    data_.read(row, values_);
    if (labels_) labels_->read(row, label_values_);
    for (const auto& [column, is_label, index] : sources_) {
      const bool is_whole = !is_label && query.options.columns.empty();
      cells_[column] =
          is_whole ? Cell::of_list(values_) : (is_label ? label_values_ : values_)[index];
    }
    return {current = cells_.data()};
  }

  Access access() const override {
    return labels_ ? std::max(data_.access(), labels_->access()) : data_.access();
  }
  std::optional<Place> place() const override {
    return access() == Access::kSequential ? std::nullopt : std::optional(Place{row});
  }
  std::vector<std::string> names() const override { return names_; }

 private:
  static constexpr uint64_t kRowsChecked = 65536;

  struct Source {
    size_t column;
    bool is_label;
    size_t index;
  };

  void open_labels() {
    const std::vector<std::string>& change = query.options.label_file;
    std::string path = file.path;
    const size_t at = path.find(change[0], path.rfind('/') + 1);
    if (at == std::string::npos) {
      throw InputError(
          "{} has no labels, and its name lacks {}; say how their file is named, as with "
          "data.label_file: [X_, y_], or name the label among data.columns",
          path, quote(change[0]));
    }
    label_file_ = find_files({path.replace(at, change[0].size(), change[1])}, "data.label_file",
                             query.options, patience)[0];
    labels_.emplace(open_stream(label_file_, query.options, patience), path);
    if (labels_->rows != rows || labels_->width != query.labels.size()) {
      throw InputError(
          "{} has {} of {}, but {} and the job need {} of {}; give it one value for each label",
          path, counted(labels_->rows, "row"), labels_->width, file.path, with_commas(rows),
          query.labels.size());
    }
    names_.insert(names_.end(), query.labels.begin(), query.labels.end());
  }

  Tensor data_;
  FileInfo label_file_;
  std::optional<Tensor> labels_;
  std::vector<std::string> names_;
  std::vector<Source> sources_;
  std::vector<Cell> cells_;
  std::vector<Cell> values_;
  std::vector<Cell> label_values_;
};

}  // namespace

std::unique_ptr<Table> open_tensor(const Opening& opening, std::unique_ptr<Stream> stream) {
  return std::make_unique<TensorTable>(opening, std::move(stream));
}

}  // namespace flotilla::input
