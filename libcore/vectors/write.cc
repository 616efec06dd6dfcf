#include <fmt/format.h>

#include "base/text.h"
#include "input/arrow_plugin.h"
#include "vectors/vectors.h"

namespace flotilla::vectors {
namespace {

// It is written beside its place, and removed unless it is finished.
class Draft {
 public:
  explicit Draft(Path path)
      : path_(std::move(path)), file_(File::create(path_.string() + ".partial")) {}
  Draft(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    std::filesystem::remove(file_.path(), ignored);
  }

  const Path& path() const { return file_.path(); }
  void append(std::string_view text) {
    constexpr size_t kWriteBytes = 1 << 20;
    if (text_.append(text).size() >= kWriteBytes) flush();
  }
  void finish() {
    flush();
    file_.sync();
    rename_durably(file_.path(), path_);
  }

 private:
  void flush() {
    file_.write(std::as_bytes(std::span(text_)));
    text_.clear();
  }

  const Path path_;
  File file_;
  std::string text_;
};

Format format_by_name(const Path& path) {
  const std::string extension = lowercase(path.extension().string());
  if (extension == ".parquet") return Format::kParquet;
  if (extension == ".npy") return Format::kNpy;
  if (extension == ".txt" || extension == ".vec") return Format::kWord2vec;
  throw InputError("{} does not end in .parquet, .npy, .txt or .vec; rename it, or give --format",
                   path.string());
}

std::string npy_header(uint64_t rows, size_t width) {
  constexpr size_t kBytes = 128;
  const std::string start("\x93NUMPY\x01\x00\x76\x00", 10);
  std::string header = fmt::format(
      "{}{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", start, rows, width);
  header.resize(kBytes - 1, ' ');
  return header + '\n';
}

class FileWriter final : public Writer {
 public:
  FileWriter(const Options& options, const Keying& keying)
      : format_(options.format), keying_(keying), file_(options.path) {
    if (format_ == Format::kParquet)
      parquet_ = input::load_arrow_plugin(options.path).create_vectors(file_.path(), options.width);
    if (format_ == Format::kWord2vec)
      file_.append(fmt::format("{} {}\n", options.rows, options.width));
    if (format_ != Format::kNpy) return;
    file_.append(npy_header(options.rows, options.width));
    keys_.emplace(keys_beside(options.path));
  }

  void add(uint64_t id, std::string_view key, std::span<const float> vector) override {
    if (parquet_) return parquet_->add(id, key, vector);
    if (format_ == Format::kPaddle) return add_paddle(id, vector);
    const bool reads_back =
        key.find_first_of(keys_ ? "\r\n" : " \t\r\n") == key.npos && keying_.id_of(trim(key)) == id;
    const std::string word = reads_back ? std::string(key) : fmt::format("{}{}", kIdPrefix, id);
    if (!keys_) return file_.append(fmt::format("{} {}\n", word, fmt::join(vector, " ")));
    keys_->append(word + '\n');
    file_.append({reinterpret_cast<const char*>(vector.data()), vector.size_bytes()});
  }

  void finish() override {
    if (parquet_) parquet_->finish();
    if (keys_) keys_->finish();
    file_.finish();
  }

 private:
  // With 100 shows a row has the score at which Paddle keeps all its weights.
  void add_paddle(uint64_t id, std::span<const float> vector) {
    file_.append(fmt::format("{} 0 0 0 100 0 {} 0", id, vector[0]));
    if (vector.size() > 1) file_.append(fmt::format(" {} 0", fmt::join(vector.subspan(1), " ")));
    file_.append("\n");
  }

  const Format format_;
  const Keying& keying_;
  Draft file_;
  std::optional<Draft> keys_;
  std::unique_ptr<input::VectorFile> parquet_;
};

}  // namespace

std::unique_ptr<Writer> Writer::create(Options options, const Keying& keying) {
  if (options.format == Format::kAuto) options.format = format_by_name(options.path);
  return std::make_unique<FileWriter>(options, keying);
}

}  // namespace flotilla::vectors
