#include <string_view>

#include "input/arrow/parts.h"

namespace flotilla::input::apache {
namespace {

class Plugin final : public ArrowPlugin {
 public:
  std::unique_ptr<ColumnFile> open_columns(std::unique_ptr<Storage::Source> bytes,
                                           const std::string& path, Format format) const override {
    return apache::open_columns(std::move(bytes), path, format);
  }
  std::unique_ptr<VectorFile> create_vectors(const std::string& path, size_t width) const override {
    return apache::create_vectors(path, width);
  }
  std::vector<FileInfo> list_objects(const std::string& url, const S3Options& options,
                                     const Patience& patience) const override {
    return apache::list_objects(url, options, patience);
  }
  std::unique_ptr<Storage::Source> open_object(const FileInfo& file, const S3Options& options,
                                               const Patience& patience) const override {
    return apache::open_object(file, options, patience);
  }
};

}  // namespace
}  // namespace flotilla::input::apache

const flotilla::input::ArrowPlugin* flotilla_arrow_plugin(const char* version) {
  static const flotilla::input::apache::Plugin plugin;
  return std::string_view(version) == FLOTILLA_VERSION ? &plugin : nullptr;
}
