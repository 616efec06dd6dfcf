#include "data/synthetic.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <string>
#include <vector>

#include "base/hash.h"

namespace flotilla::data {
namespace {

constexpr uint64_t kCounts = 13;
constexpr uint64_t kCategories = 26;
constexpr uint64_t kPairedColumns = 6;
constexpr uint64_t kLifeDays = 10;  // Of a category.
constexpr double kMissingCounts = 0.1;
constexpr double kMissingCategories = 0.02;

// A fixed number in (-1, 1) for each key.
double effect(uint64_t kind, uint64_t key) {
  return 2 * unit_interval(draw(kind, key)) - 1;
}

class ClickWriter {
 public:
  explicit ClickWriter(const SyntheticLog& log)
      : seed_(log.day > 0 ? draw(log.seed, log.day) : log.seed),
        day_(log.day),
        cumulative_(log.vocabulary) {
    double sum = 0;
    for (size_t rank = 0; rank < cumulative_.size(); ++rank) {
      cumulative_[rank] = sum += std::pow(static_cast<double>(rank + 1), -1.1);
    }
  }

  void append_row(std::string& text) {
    const size_t label_at = text.size();
    text += '0';
    const double counts = append_counts(text);
    const double logit = -1.5 + counts + append_categories(text);
    text += '\n';
    if (uniform() < 1 / (1 + std::exp(-logit))) text[label_at] = '1';
  }

 private:
  double uniform() { return unit_interval(draw(seed_, draws_++)); }

  double append_counts(std::string& text) {
    double logit = 0;
    for (uint64_t column = 0; column < kCounts; ++column) {
      text += '\t';
      if (uniform() < kMissingCounts) continue;
      const double count = std::floor(std::expm1(6 * uniform()));
      text += fmt::format_int(static_cast<int>(count)).c_str();
      logit += 0.2 * effect(1, column) * (std::log1p(count) - 3);
    }
    return logit;
  }

  double append_categories(std::string& text) {
    double logit = 0;
    std::array<double, kPairedColumns> factors{};
    for (uint64_t column = 0; column < kCategories; ++column) {
      text += '\t';
      if (uniform() < kMissingCategories) continue;
      const auto rank =
          std::lower_bound(cumulative_.begin(), cumulative_.end(), uniform() * cumulative_.back()) -
          cumulative_.begin();
      uint64_t value = draw(column, static_cast<uint64_t>(rank));
      if (const uint64_t life = (day_ + value % kLifeDays) / kLifeDays; life > 0)
        value = draw(value, life);
      fmt::format_to(std::back_inserter(text), "{:08x}", static_cast<uint32_t>(value));
      logit += 0.5 * effect(2, value);
      if (column < kPairedColumns) factors[column] = effect(3, value);
    }
    for (size_t i = 0; i < kPairedColumns; i += 2) logit += factors[i] * factors[i + 1];
    return logit;
  }

  uint64_t seed_;
  uint64_t day_;
  uint64_t draws_ = 0;
  std::vector<double> cumulative_;
};

}  // namespace

void write_synthetic_log(const Path& path, const SyntheticLog& log) {
  constexpr size_t kWriteBytes = 1 << 20;
  File file = File::create(path);
  ClickWriter writer(log);
  std::string text;
  for (uint64_t row = 0; row < log.rows; ++row) {
    writer.append_row(text);
    if (text.size() >= kWriteBytes || row + 1 == log.rows) {
      file.write(std::as_bytes(std::span(text)));
      text.clear();
    }
  }
}

}  // namespace flotilla::data
