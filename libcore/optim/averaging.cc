#include "optim/averaging.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "config/section.h"

namespace flotilla::optim {
namespace {

// A window's number, as far as a float holds it exactly.
float stamp(uint64_t number) {
  return static_cast<float>(number % (1 << 23));
}

}  // namespace

void Averaging::declare(config::Section& section) {
  section.add("rate", rate, "A window ends once it holds this share of all updates. 0: off.")
      .range(0, 1);
  section.add("min_window", min_window, "The fewest updates in a window.")
      .range(1, 1e15)
      .only_with("a `rate`", [this] { return is_on(); });
  section.add("max_window", max_window, "The most.").range(1, 1e15).only_with("a `rate`", [this] {
    return is_on();
  });
}

void Averaging::check(const config::Value& source) const {
  if (min_window <= max_window) return;
  source.fail(fmt::format("min_window is {}, which is more than max_window, {}; lower it",
                          min_window, max_window));
}

void Windows::seek(const Averaging& options, uint64_t updates) {
  if (updates < updates_) *this = {};
  while (updates_ < updates) {
    const auto size = static_cast<double>(++updates_ - start_);
    if (size < std::clamp<double>(static_cast<double>(updates_) * options.rate.value_or(0),
                                  options.min_window, options.max_window))
      continue;
    last_start_ = std::exchange(start_, updates_);
    ++number_;
  }
}

void Windows::fill(Update& update) const {
  update.window = stamp(number_);
  update.last_window = stamp(number_ - 1);
  update.lag = static_cast<float>(updates_ - start_);
  update.last_lag = static_cast<float>(updates_ - last_start_);
}

void Windows::average(const float* weights, const float* planes, size_t stride,
                      std::span<float> out) const {
  const auto count = static_cast<float>(std::max<uint64_t>(1, updates_ - last_start_));
  for (size_t i = 0; i < out.size(); ++i) {
    const float window = planes[2 * stride + i];
    const float sum = window == stamp(number_)       ? planes[stride + i]
                      : window == stamp(number_ - 1) ? planes[i]
                                                     : 0;
    out[i] = weights[i] - sum / count;
  }
}

}  // namespace flotilla::optim
