// TensorBoard's event files, with one scalar in each event.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"

namespace flotilla::watch {

struct Scalar {
  std::string tag;
  float value = 0;
  uint64_t step = 0;
  double time = 0;  // In seconds since 1970.
};

class EventFile {
 public:
  static constexpr uint64_t kFullBytes = 8 << 20;

  // Starts a new file in the folder.
  explicit EventFile(const Path& folder);

  // One of an earlier step than the last makes TensorBoard forget what came from that step on, or
  // if it `is_result` of that step, what came after.
  void add(const Scalar& scalar, bool is_result);

  // What such files in a folder hold, oldest first, each as far as it is whole.
  static std::vector<Scalar> read_all(const Path& folder);
  bool is_full() const { return file_.size() >= kFullBytes; }

 private:
  void append(double time, uint64_t step, const std::string& fields);

  File file_;
  uint64_t last_step_ = UINT64_MAX;
};

}  // namespace flotilla::watch
