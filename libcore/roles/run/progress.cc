#include "roles/run/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace flotilla::roles {

void ProgressMeter::record(const wire::ProgressT& totals, double now) {
  constexpr double kWindowSeconds = 3;
  const auto examples = static_cast<double>(totals.examples);
  if (!samples_.empty() && samples_.back().examples == examples) return;
  samples_.push_back({now, examples, totals.loss});
  while (samples_.size() > 2 && samples_[1].time < now - kWindowSeconds) samples_.pop_front();
}

void ProgressMeter::fill(wire::StatusT& status) const {
  if (samples_.size() < 2) return;
  const double examples = samples_.back().examples - samples_.front().examples;
  status.loss = (samples_.back().loss - samples_.front().loss) / examples;
  status.examples_per_second =
      examples / std::max(1e-6, samples_.back().time - samples_.front().time);
  if (status.step == 0 || status.steps == 0) return;
  const double per_step = static_cast<double>(status.examples) / static_cast<double>(status.step);
  status.seconds_left =
      static_cast<double>(status.steps - status.step) * per_step / status.examples_per_second;
}

std::string progress_line(const wire::StatusT& status) {
  std::string line = "step " + with_commas(status.step);
  if (status.steps > 0) line += "/" + with_commas(status.steps);
  if (status.examples_per_second == 0) return line;
  if (!std::isnan(status.loss)) line += fmt::format(", loss {:.4f}", status.loss);
  line += fmt::format(", {} examples/s",
                      with_commas(static_cast<uint64_t>(status.examples_per_second)));
  return status.steps > 0 ? fmt::format("{}, {} left", line, duration_text(status.seconds_left))
                          : line;
}

std::string progress_bar(const wire::StatusT& status, size_t width) {
  constexpr size_t kRoomForWords = 72;
  if (status.steps == 0) return progress_line(status).substr(0, width - 1);
  const size_t cells = std::clamp<size_t>(width - std::min(width, kRoomForWords), 8, 40);
  const size_t full = cells * status.step / std::max<uint64_t>(1, status.steps);
  return fmt::format("[{:<{}}] {}", std::string(full, '#'), cells, progress_line(status))
      .substr(0, width - 1);
}

}  // namespace flotilla::roles
