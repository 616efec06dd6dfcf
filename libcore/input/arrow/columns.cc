// Parquet and ORC files, batch by batch and in bounded memory.
#include <arrow/adapters/orc/adapter.h>
#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "base/text.h"
#include "input/arrow/orc_sizes.h"
#include "input/arrow/parts.h"

namespace flotilla::input::apache {
namespace {

// A column's dictionary stays in the cache for a batch, but long lists must fit the limit.
constexpr int64_t kBatchRows = 1024;
constexpr int64_t kFlatBatchRows = 8192;
constexpr int64_t kMostBufferBytes = 128 << 20;

// A few bytes of a file can stand for a list of any length, which Arrow would unpack whole.
class BoundedPool final : public arrow::MemoryPool {
 public:
  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    return size > kMostBufferBytes ? refusal() : pool_->Allocate(size, alignment, out);
  }
  arrow::Status Reallocate(int64_t old_size, int64_t size, int64_t alignment,
                           uint8_t** out) override {
    return size > kMostBufferBytes ? refusal() : pool_->Reallocate(old_size, size, alignment, out);
  }
  void Free(uint8_t* buffer, int64_t size, int64_t alignment) override {
    pool_->Free(buffer, size, alignment);
  }
  int64_t bytes_allocated() const override { return pool_->bytes_allocated(); }
  int64_t total_bytes_allocated() const override { return pool_->total_bytes_allocated(); }
  int64_t num_allocations() const override { return pool_->num_allocations(); }
  std::string backend_name() const override { return pool_->backend_name(); }

  bool has_refused = false;

 private:
  arrow::Status refusal() {
    has_refused = true;
    return arrow::Status::OutOfMemory("over the limit");
  }

  arrow::MemoryPool* pool_ = arrow::system_memory_pool();
};

// Exceptions do not pass through Arrow, so the source's are kept until it has returned.
class SourceFile final : public arrow::io::RandomAccessFile {
 public:
  SourceFile(std::unique_ptr<Storage::Source> source, arrow::MemoryPool* pool)
      : source_(std::move(source)), size_(static_cast<int64_t>(source_->size())), pool_(pool) {}

  arrow::Status Close() override { return {}; }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return at_; }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Status Seek(int64_t position) override {
    at_ = position;
    return {};
  }

  // Arrow builds its reads at an offset on these two.
  arrow::Result<int64_t> Read(int64_t wanted, void* out) override {
    const int64_t count = std::max<int64_t>(0, std::min(wanted, size_ - at_));
    if (at_ < 0) return arrow::Status::IOError("an offset is negative");
    try {
      source_->read_at(static_cast<uint64_t>(at_),
                       {static_cast<std::byte*>(out), static_cast<size_t>(count)});
    } catch (...) {
      failure = std::current_exception();
      return arrow::Status::IOError("the file cannot be read");
    }
    at_ += count;
    return count;
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t wanted) override {
    ARROW_ASSIGN_OR_RAISE(
        std::shared_ptr<arrow::Buffer> buffer,
        arrow::AllocateBuffer(std::max<int64_t>(0, std::min(wanted, size_ - at_)), pool_));
    ARROW_RETURN_NOT_OK(Read(buffer->size(), buffer->mutable_data()));
    return buffer;
  }

  std::exception_ptr failure;

 private:
  const std::unique_ptr<Storage::Source> source_;
  const int64_t size_;
  arrow::MemoryPool* const pool_;
  int64_t at_ = 0;
};

class ArrowFile : public ColumnFile {
 public:
  ArrowFile(std::unique_ptr<Storage::Source> bytes, std::string name, const char* kind)
      : file(std::make_shared<SourceFile>(std::move(bytes), &pool)),
        path(std::move(name)),
        kind_(kind) {}

  const std::vector<std::string>& names() const override { return names_; }

  size_t next_batch() override {
    arrays_.assign(names_.size(), nullptr);
    do {
      batch_ = call([&] { return batches->Next(); });
    } while (batch_ && batch_->num_rows() == 0);
    if (batch_) call([&] { return arrow::Result<bool>(check(batch_->Validate())); });
    return batch_ ? static_cast<size_t>(batch_->num_rows()) : 0;
  }

  void fill(size_t column, const Target& target) override {
    std::shared_ptr<arrow::Array>& array = arrays_[column];
    if (!array) {
      array = batch_->GetColumnByName(fields[column][0]);
      for (size_t depth = 1; array && depth < fields[column].size(); ++depth) {
        const auto& outer = static_cast<const arrow::StructArray&>(*array);
        const int index = outer.struct_type()->GetFieldIndex(fields[column][depth]);
        if (index < 0)
          throw InputError("{}: two fields have the name {}; rename one", path,
                           quote(names_[column]));
        array = call([&] { return outer.GetFlattenedField(index); });
      }
    }
    if (array && fill_cells(*array, target)) return;
    throw InputError(
        "{}: the column {} is of the type {}, which cannot be read; save it as numbers, text or "
        "lists of them",
        path, quote(names_[column]), array ? printable(array->type()->ToString()) : "unknown");
  }

 protected:
  // Returns the value of an arrow::Result. Some parts of Arrow throw in its place.
  template <class Call>
  auto call(const Call& action) -> std::remove_reference_t<decltype(*action())> {
    std::string problem;
    try {
      auto result = action();
      if (result.ok()) return std::move(result).ValueUnsafe();
      problem = result.status().message();
    } catch (const std::exception& error) {
      problem = error.what();
    }
    if (file->failure) std::rethrow_exception(file->failure);
    if (pool.has_refused) refuse_large();
    throw InputError("{} is cut short or damaged, and cannot be read as {} ({}); copy it again",
                     path, kind_, printable(problem.substr(0, problem.find('\n'))));
  }

  static arrow::Result<bool> check(const arrow::Status& status) {
    return status.ok() ? arrow::Result<bool>(true) : status;
  }

  [[noreturn]] void refuse_large() const {
    throw InputError(
        "{}: a page or a batch of one column needs more than the limit of 128 MiB; write it with "
        "shorter lists and smaller pages",
        path);
  }

  // Adds a column, or one for each field of a struct, and calls `added()` for each.
  template <class Node, class Children, class Added>
  void add_field(const Node& node, const arrow::Field& field, std::vector<std::string> outer,
                 const Children& children, const Added& added) {
    outer.push_back(field.name());
    if (field.type()->id() == arrow::Type::STRUCT) {
      for (int i = 0; i < field.type()->num_fields(); ++i)
        add_field(children(node, i), *field.type()->field(i), outer, children, added);
      return;
    }
    names_.emplace_back(trim(join(outer, ".")));
    fields.push_back(std::move(outer));
    added(node);
  }

  // The readers of a derived class go first, and all go before their pool.
  BoundedPool pool;
  const std::shared_ptr<SourceFile> file;
  const std::string path;
  std::vector<std::vector<std::string>> fields;  // For each column, from the outermost.
  std::shared_ptr<arrow::RecordBatchReader> batches;

 private:
  const char* const kind_;
  std::vector<std::string> names_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::vector<std::shared_ptr<arrow::Array>> arrays_;
};

class ParquetFile final : public ArrowFile {
  using Node = parquet::arrow::SchemaField;

 public:
  ParquetFile(std::unique_ptr<Storage::Source> bytes, const std::string& name)
      : ArrowFile(std::move(bytes), name, "Parquet") {
    parquet::ReaderProperties properties(&pool);
    properties.enable_buffered_stream();
    properties.set_buffer_size(256 << 10);
    properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties conversion(false);
    conversion.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    call([&] { return check(builder.Open(file, properties)); });
    reader_ = call([&] { return builder.memory_pool(&pool)->properties(conversion)->Build(); });
    const auto child = [](const Node& node, int i) -> const Node& {
      return node.children.at(static_cast<size_t>(i));
    };
    for (const Node& node : reader_->manifest().schema_fields)
      add_field(node, *node.field, {}, child,
                [&](const Node& own) { add_leaves(own, leaves_.emplace_back()); });
  }
  ~ParquetFile() override { batches.reset(); }

  std::vector<uint64_t> group_rows() const override {
    std::vector<uint64_t> rows(static_cast<size_t>(reader_->num_row_groups()));
    for (size_t group = 0; group < rows.size(); ++group)
      rows[group] = static_cast<uint64_t>(std::max<int64_t>(
          0, reader_->parquet_reader()->metadata()->RowGroup(static_cast<int>(group))->num_rows()));
    return rows;
  }

  void start(size_t group, const std::vector<size_t>& columns) override {
    std::vector<int> leaves;
    for (const size_t column : columns)
      leaves.insert(leaves.end(), leaves_[column].begin(), leaves_[column].end());
    const auto is_flat = [&](int leaf) {
      const auto rows = reader_->parquet_reader()->metadata()->RowGroup(static_cast<int>(group));
      return rows->schema()->Column(leaf)->max_repetition_level() == 0 &&
             rows->ColumnChunk(leaf)->total_uncompressed_size() < kMostBufferBytes / 4;
    };
    batches.reset();
    batches = call([&] {
      reader_->set_batch_size(std::ranges::all_of(leaves, is_flat) ? kFlatBatchRows : kBatchRows);
      return reader_->GetRecordBatchReader({static_cast<int>(group)}, leaves);
    });
  }

 private:
  static void add_leaves(const Node& node, std::vector<int>& leaves) {
    if (node.is_leaf()) leaves.push_back(node.column_index);
    for (const Node& child : node.children) add_leaves(child, leaves);
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<std::vector<int>> leaves_;  // For each column.
};

class OrcFile final : public ArrowFile {
 public:
  OrcFile(std::unique_ptr<Storage::Source> bytes, const std::string& name)
      : ArrowFile(std::move(bytes), name, "ORC") {
    check_end();
    reader_ = call([&] { return arrow::adapters::orc::ORCFileReader::Open(file, &pool); });
    const std::shared_ptr<arrow::Schema> schema = call([&] { return reader_->ReadSchema(); });
    for (const auto& field : schema->fields())
      add_field(
          0, *field, {}, [](int, int) { return 0; }, [](int) {});
    sizes_ = call([&] {
      return arrow::Result(std::make_unique<OrcSizes>(*file, reader_->GetSerializedFileTail()));
    });
  }
  ~OrcFile() override { batches.reset(); }

  std::vector<uint64_t> group_rows() const override {
    std::vector<uint64_t> rows(static_cast<size_t>(reader_->NumberOfStripes()));
    for (size_t stripe = 0; stripe < rows.size(); ++stripe)
      rows[stripe] = static_cast<uint64_t>(std::max<int64_t>(
          0, reader_->GetStripeInformation(static_cast<int64_t>(stripe)).num_rows));
    return rows;
  }

  // The fields of a struct are read together.
  void start(size_t group, const std::vector<size_t>& columns) override {
    std::vector<std::string> outermost;
    for (const size_t column : columns) {
      if (outermost.empty() || outermost.back() != fields[column][0])
        outermost.push_back(fields[column][0]);
    }
    batches.reset();
    const auto rows = static_cast<int64_t>(batch_rows(group, outermost));
    batches = call(
        [&] { return reader_->GetStripeReader(static_cast<int64_t>(group), rows, outermost); });
  }

 private:
  // The library may make sense of a file that lacks its last bytes.
  void check_end() {
    call([&]() -> arrow::Result<bool> {
      ARROW_ASSIGN_OR_RAISE(const auto tail,
                            file->ReadAt(std::max<int64_t>(0, *file->GetSize() - 4), 4));
      if (!tail->ToString().starts_with("ORC")) return arrow::Status::Invalid("its end is missing");
      return true;
    });
  }

  // Fewer rows make a batch of long lists, down to one.
  uint64_t batch_rows(size_t stripe, std::span<const std::string> columns) {
    for (uint64_t rows = kBatchRows;; rows /= 4) {
      const OrcSizes::Bytes most = call([&] {
        return arrow::Result(sizes_->most_bytes({stripe, columns, rows}));
      });
      if (rows == 1 && most.values > kMostBufferBytes) refuse_large();
      if (rows > 1 && std::max(most.values, most.spelled) > kMostBufferBytes / 2) continue;
      if (most.dictionary <= 4 * kMostBufferBytes) return rows;
      throw InputError(
          "{}: a column's dictionary is larger than the limit of 512 MiB; write smaller stripes",
          path);
    }
  }

  std::unique_ptr<OrcSizes> sizes_;
  std::unique_ptr<arrow::adapters::orc::ORCFileReader> reader_;
};

}  // namespace

std::unique_ptr<ColumnFile> open_columns(std::unique_ptr<Storage::Source> bytes,
                                         const std::string& path, Format format) {
  if (format == Format::kOrc) return std::make_unique<OrcFile>(std::move(bytes), path);
  return std::make_unique<ParquetFile>(std::move(bytes), path);
}

}  // namespace flotilla::input::apache
