// The parts of the plug-in. input/arrow_plugin.h says what each does.
#pragma once

#include <arrow/type_fwd.h>

#include "input/arrow_plugin.h"

namespace flotilla::input::apache {

// columns.cc
std::unique_ptr<ColumnFile> open_columns(std::unique_ptr<Storage::Source> bytes,
                                         const std::string& path, Format format);

// cells.cc. False if no cell can stand for the array's type.
bool fill_cells(const arrow::Array& any, const ColumnFile::Target& target);

// vector_file.cc
std::unique_ptr<VectorFile> create_vectors(const std::string& path, size_t width);

// s3.cc
std::vector<FileInfo> list_objects(const std::string& url, const S3Options& options,
                                   const Patience& patience);
std::unique_ptr<Storage::Source> open_object(const FileInfo& file, const S3Options& options,
                                             const Patience& patience);

}  // namespace flotilla::input::apache
