// `worker export`. docs/export.md describes its files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace flotilla::exports {

struct Arguments {
  std::string model;
  std::string folder;
  std::string precision = "fp32";
  std::optional<std::string> since;
  uint64_t max_onnx_bytes = 256 << 20;  // Of the tables in a model.onnx.
};

// The manifest is written last. If it throws, the folder is as it was.
void export_model(const Arguments& arguments);

}  // namespace flotilla::exports
