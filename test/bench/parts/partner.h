#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>

namespace flotilla::bench {

// The other process of a measurement. It ends with this object, or with this process.
class Partner {
 public:
  // One end of a line between the two, on which they tell each other their ports.
  struct Line {
    void tell(uint16_t port) const;
    uint16_t hear() const;
    int descriptor = -1;
  };

  // It forks, so no thread may be running.
  explicit Partner(const std::function<void(Line)>& play);
  Partner(const Partner&) = delete;
  ~Partner();

  Line line() const { return line_; }

 private:
  pid_t child_ = 0;
  Line line_;
};

}  // namespace flotilla::bench
