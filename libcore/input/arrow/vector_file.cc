#include <arrow/io/file.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#include <parquet/schema.h>

#include "base/text.h"
#include "input/arrow/parts.h"

namespace flotilla::input::apache {
namespace {

std::shared_ptr<parquet::schema::GroupNode> vector_schema() {
  using parquet::LogicalType;
  using parquet::Repetition;
  using parquet::schema::GroupNode;
  using parquet::schema::PrimitiveNode;
  const auto list =
      GroupNode::Make("list", Repetition::REPEATED,
                      {PrimitiveNode::Make("element", Repetition::REQUIRED, parquet::Type::FLOAT)});
  return std::static_pointer_cast<GroupNode>(GroupNode::Make(
      "schema", Repetition::REQUIRED,
      {PrimitiveNode::Make("hashed_id", Repetition::REQUIRED, LogicalType::Int(64, false),
                           parquet::Type::INT64),
       PrimitiveNode::Make("key", Repetition::OPTIONAL, LogicalType::String(),
                           parquet::Type::BYTE_ARRAY),
       GroupNode::Make("vector", Repetition::REQUIRED, {list}, LogicalType::List())}));
}

class ParquetVectors final : public VectorFile {
 public:
  ParquetVectors(std::string path, size_t width)
      : path_(std::move(path)), defined_(width, 1), repeated_(width, 1) {
    repeated_[0] = 0;
    guarded([&] {
      PARQUET_ASSIGN_OR_THROW(file_, arrow::io::FileOutputStream::Open(path_));
      writer_ = parquet::ParquetFileWriter::Open(
          file_, vector_schema(),
          parquet::WriterProperties::Builder().disable_dictionary()->build());
    });
  }

  void add(uint64_t id, std::string_view key, std::span<const float> vector) override {
    constexpr size_t kGroupFloats = 4 << 20;
    guarded([&] {
      if (rows_++ % (kGroupFloats / vector.size() + 1) == 0)
        group_ = writer_->AppendBufferedRowGroup();
      const auto signed_id = static_cast<int64_t>(id);
      const std::string text = is_utf8(key) ? std::string(key) : printable(key);
      const parquet::ByteArray bytes(text);
      const int16_t has_key = key.empty() ? 0 : 1;
      column<parquet::Int64Writer>(0).WriteBatch(1, nullptr, nullptr, &signed_id);
      column<parquet::ByteArrayWriter>(1).WriteBatch(1, &has_key, nullptr, &bytes);
      column<parquet::FloatWriter>(2).WriteBatch(std::ssize(vector), defined_.data(),
                                                 repeated_.data(), vector.data());
    });
  }

  void finish() override {
    guarded([&] {
      writer_->Close();
      PARQUET_THROW_NOT_OK(file_->Close());
    });
  }

 private:
  template <class Writer>
  Writer& column(int number) const {
    return *static_cast<Writer*>(group_->column(number));
  }

  template <class Action>
  void guarded(const Action& action) const {
    try {
      action();
    } catch (const parquet::ParquetException& error) {
      throw Error("cannot write {}: {}", path_, error.what());
    }
  }

  const std::string path_;
  const std::vector<int16_t> defined_;  // The levels of one vector, as Parquet has them.
  std::vector<int16_t> repeated_;
  std::shared_ptr<arrow::io::FileOutputStream> file_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
  parquet::RowGroupWriter* group_ = nullptr;
  size_t rows_ = 0;
};

}  // namespace

std::unique_ptr<VectorFile> create_vectors(const std::string& path, size_t width) {
  return std::make_unique<ParquetVectors>(path, width);
}

}  // namespace flotilla::input::apache
