// Measurements of Flotilla's parts, and of what the hardware allows them.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace flotilla::bench {

using Figures = std::map<std::string, double>;

inline constexpr size_t kKeys = 10'000;  // In a sparse request.
inline constexpr size_t kWidth = 16;
inline constexpr size_t kDenseBytes = 16 << 20;

// The limits, with none of Flotilla's code in the way.
Figures products();
Figures gather();
Figures stream();
Figures echo();

Figures sparse(size_t table_rows);
Figures dense();
Figures growth(size_t table_rows);
Figures save_and_load(size_t table_rows, const std::string& folder);
Figures allreduce();
Figures text(const std::string& job_file, const std::string& log);

}  // namespace flotilla::bench
