#include "watch/metrics_text.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"

namespace flotilla::watch {

void MetricsText::add_sample(const std::string& name, const char* help, double value,
                             const Labels& labels) {
  std::string& family = families_[name];
  if (family.empty()) {
    family = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
  }
  std::vector<std::string> pairs;
  for (const auto& [label, text] : labels)
    pairs.push_back(fmt::format("{}={}", label, double_quoted(text)));
  family += fmt::format("{}{} {}\n", name, pairs.empty() ? "" : "{" + join(pairs, ",") + "}",
                        std::isfinite(value) ? fmt::format("{}", value) : "NaN");
}

std::string MetricsText::text() const {
  std::string text;
  for (const auto& [name, family] : families_) text += family;
  return text;
}

}  // namespace flotilla::watch
