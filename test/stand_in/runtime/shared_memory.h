#pragma once

#include <span>
#include <vector>

namespace stand_in {

// A kernel's __shared__ variables are somewhere in the thread-local data of the program or library
// that holds it. Device code can use nothing else there, so this borrows all of it for a launch.
class SharedMemory {
 public:
  explicit SharedMemory(const char* thread_local_data);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  // Fills it with NaN.
  void poison() const;

 private:
  std::span<char> data_;
  std::vector<char> saved_;
};

}  // namespace stand_in
