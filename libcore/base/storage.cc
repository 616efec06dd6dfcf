#include "base/storage.h"

#include "base/bulk_writer.h"

namespace flotilla {
namespace {

class LocalSource final : public Storage::Source {
 public:
  explicit LocalSource(const Path& path) : file_(File::open(path)) {}
  uint64_t size() const override { return file_.size(); }
  void read_at(uint64_t offset, std::span<std::byte> into) const override {
    file_.read_at(offset, into);
  }

 private:
  File file_;
};

class LocalStorage final : public Storage {
 public:
  bool exists(const Path& path) const override {
    std::error_code ignored;
    return std::filesystem::exists(path, ignored);
  }
  std::unique_ptr<Source> open(const Path& path) const override {
    return std::make_unique<LocalSource>(path);
  }
  std::unique_ptr<Sink> create(const Path& path) const override {
    if (path.has_parent_path()) make_folder(path.parent_path());
    return std::make_unique<BulkWriter>(path);
  }
};

}  // namespace

std::string Storage::read(const Path& path, size_t max_bytes) const {
  const std::unique_ptr<Source> file = open(path);
  if (file->size() > max_bytes) throw_too_large(path, max_bytes);
  std::string contents(file->size(), '\0');
  file->read_at(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

const std::shared_ptr<const Storage>& local_storage() {
  static const std::shared_ptr<const Storage> storage = std::make_shared<LocalStorage>();
  return storage;
}

}  // namespace flotilla
