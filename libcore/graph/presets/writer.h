#pragma once

#include <fmt/core.h>

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "graph/presets.h"

namespace flotilla::graph {

// Writes a preset's layers as a user would. Each function returns the name of its last layer.
class PresetWriter {
 public:
  // The sparse columns whose vectors have one width.
  struct Width {
    std::string suffix;  // Of its layers' names.
    config::Names columns;
    size_t fields = 0;
  };

  PresetWriter(const ModelOptions& model, const Signature& given);

  template <class... Args>
  std::string layer(const std::string& name, fmt::format_string<Args...> keys, Args&&... args) {
    text_ +=
        fmt::format("- {{name: {}, {}}}\n", name, fmt::format(keys, std::forward<Args>(args)...));
    return name;
  }
  // One layer for each width among the columns that are wanted.
  std::vector<std::string> embeddings(
      const std::string& name, const std::function<bool(const std::string&)>& is_wanted = nullptr);
  // Of these, and of the dense columns if there are any and they are wanted.
  std::string concat(const std::string& name, std::vector<std::string> inputs,
                     bool has_dense = true);
  // Layers "<name>1" and so on.
  std::string stack(const std::string& name, std::string input, const std::vector<int64_t>& units,
                    const char* activation = "relu");
  std::string output(const std::string& name, const std::string& input);

  int64_t dim_of(const std::string& column) const;
  const std::map<int64_t, Width>& widths() const { return widths_; }
  config::Value finish() const;

  const ModelOptions& options;
  const Signature& signature;

 private:
  std::map<int64_t, Width> widths_;
  std::string text_;
};

// sums.cc
void write_sum_of_terms(PresetWriter& writer);
// recommenders.cc
void write_dcn_v2(PresetWriter& writer);
void write_dlrm(PresetWriter& writer);
void write_din(PresetWriter& writer);
void write_mmoe(PresetWriter& writer);
void write_two_tower(PresetWriter& writer);
// images.cc
void write_resnet(PresetWriter& writer);
void write_mobilenet(PresetWriter& writer);

}  // namespace flotilla::graph
