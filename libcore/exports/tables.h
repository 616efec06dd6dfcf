#pragma once

#include "serve/model.h"

namespace flotilla::exports {

enum class Precision { kFloat, kHalf, kByte };

// The rows that an export holds, by rising id, and their values as it stores them.
class Tables {
 public:
  // With `before`, only what differs from that. Throws InputError unless it has the same tables.
  Tables(const serve::Model& model, const serve::Model* before, Precision precision);

  Precision precision() const { return precision_; }
  std::vector<uint64_t> ids(size_t table) const;
  size_t rows(size_t table) const { return rows_[table].size(); }
  size_t removed(size_t table) const { return removed_[table].size(); }
  // Of all tensors.
  uint64_t bytes() const;

  // Appends a parameter's values in so many rows from `first` on, and in int8 each row's scale.
  void encode(size_t parameter, size_t first, size_t count, std::vector<std::byte>& values,
              std::vector<float>& scales) const;
  checkpoint::FileSum write(const Path& file) const;

 private:
  void keep_changes(size_t table, const serve::Model& before);
  std::vector<checkpoint::TensorInfo> tensors() const;

  const Layout& layout_;
  const checkpoint::MappedTables& source_;
  const Precision precision_;
  const bool is_delta_;
  std::vector<std::vector<checkpoint::MappedTables::Row>> rows_;
  std::vector<std::vector<uint64_t>> removed_;
};

}  // namespace flotilla::exports
