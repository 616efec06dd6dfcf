#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace flotilla::table {

// Memory for rows. It comes zeroed, never moves, and is freed all at once. Large chunks ask for
// huge pages, since rows are read at random.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  float* allocate(size_t floats);

 private:
  std::vector<std::span<float>> chunks_;
  std::span<float> free_;
};

}  // namespace flotilla::table
