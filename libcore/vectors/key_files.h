// The texts of ids, for tables with `keep_keys`. A run's folder has a file for each file of data.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/storage.h"
#include "data/reader.h"

namespace flotilla::vectors {

// `tables` has, for each of the recipe's sparse features, its table if its keys are kept, and is
// otherwise empty there. Bad rows are left for training to report.
void write_keys(const data::Recipe& recipe, const input::FileInfo& data, size_t number,
                const std::vector<std::string>& tables, const input::Patience& patience,
                Storage::Sink& out);

// Of one table, from all files in a folder.
std::unordered_map<uint64_t, std::string> read_keys(const Path& folder, const std::string& table,
                                                    const input::Patience& patience);

}  // namespace flotilla::vectors
