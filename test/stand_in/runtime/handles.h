#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "runtime/process.h"

namespace stand_in {

// The objects of one kind. A handle is never given out twice, so a stale one is always noticed.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  std::shared_ptr<Object> at(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) die(fmt::format("this {} is destroyed or was never made", kind_));
    return found->second;
  }

  std::shared_ptr<Object> take(Handle handle) {
    auto object = at(handle);
    objects_.erase(handle);
    return object;
  }

 private:
  const char* kind_;
  uintptr_t next_ = 0x1000;
  std::unordered_map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace stand_in
