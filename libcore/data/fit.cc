#include "data/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::data {
namespace {

constexpr uint64_t kSampleSeed = 0x5A;
constexpr size_t kSampledValues = 2 << 20;
constexpr size_t kLeastSampledRows = 4096;
constexpr size_t kMostSampledRows = 131072;

bool is_unfitted(const Feature& feature) {
  return feature.lacks_moments() || feature.lacks_boundaries();
}

// A value that is frequent gets a bucket to itself, and the others share out the rest.
std::vector<double> boundaries_of(const std::vector<double>& sorted, size_t buckets) {
  std::vector<double> boundaries;
  for (auto start = sorted.begin(); boundaries.size() + 1 < buckets && start != sorted.end();) {
    const double aim =
        start[(sorted.end() - start) / static_cast<ptrdiff_t>(buckets - boundaries.size())];
    start = aim > *start ? std::ranges::lower_bound(sorted, aim)
                         : std::ranges::upper_bound(sorted, aim);
    if (start != sorted.end()) boundaries.push_back(*start);
  }
  if (boundaries.empty()) boundaries.push_back(sorted.empty() ? 0 : sorted[0]);
  return boundaries;
}

void add_moments(const std::vector<double>& sorted, Feature& feature) {
  const auto count = static_cast<long double>(std::max<size_t>(1, sorted.size()));
  const long double mean = std::accumulate(sorted.begin(), sorted.end(), 0.0L) / count;
  long double squares = 0;
  for (const double value : sorted) squares += (value - mean) * (value - mean);
  feature.mean.push_back(static_cast<double>(mean));
  const bool varies = !sorted.empty() && sorted.front() < sorted.back();
  feature.deviation.push_back(varies ? static_cast<double>(std::sqrt(squares / count)) : 1);
}

}  // namespace

bool needs_fit(const DataOptions& options) {
  return (options.holdout_by && !options.holdout_from) ||
         std::ranges::any_of(options.described,
                             [](const auto& each) { return is_unfitted(each.second); });
}

Sample::Sample(const DataOptions& options)
    : width_(options.holdout_by ? 1 : 0), has_time_(options.holdout_by) {
  for (const auto& [name, feature] : options.described)
    width_ += is_unfitted(feature) ? static_cast<size_t>(feature.width) : 0;
  capacity_ =
      std::clamp(kSampledValues / std::max<size_t>(1, width_), kLeastSampledRows, kMostSampledRows);
}

void Sample::add_file(const Recipe& recipe, const input::FileInfo& file, size_t number,
                      const Patience& patience) {
  Reader reader(recipe, file, number, patience);
  for (uint64_t row = 0; reader.next_stored(); ++row) {
    if (row % kRowsPerMark == 0) patience.beat();
    const uint64_t lot = reader.lot(kSampleSeed);
    if (lot > most_lot_) continue;
    try {
      reader.measure(values_);
      lots_.push_back(lot);
    } catch (const BadRow&) {
      values_.resize(lots_.size() * width_);
    }
    if (lots_.size() >= 2 * capacity_) trim();
  }
}

void Sample::add(std::span<const uint64_t> lots, std::span<const double> values) {
  if (values.size() != lots.size() * width_) throw Error("a sample of the data is of another job");
  lots_.insert(lots_.end(), lots.begin(), lots.end());
  values_.insert(values_.end(), values.begin(), values.end());
  if (lots_.size() >= 2 * capacity_) trim();
}

// Rows of several disks may draw one lot, and then all stay.
void Sample::trim() {
  if (lots_.size() <= capacity_) return;
  std::vector<uint64_t> lowest = lots_;
  std::ranges::nth_element(lowest, lowest.begin() + static_cast<ptrdiff_t>(capacity_) - 1);
  most_lot_ = lowest[capacity_ - 1];
  size_t kept = 0;
  for (size_t row = 0; row < lots_.size(); ++row) {
    if (lots_[row] > most_lot_) continue;
    if (kept < row) std::copy_n(&values_[row * width_], width_, &values_[kept * width_]);
    lots_[kept++] = lots_[row];
  }
  lots_.resize(kept);
  values_.resize(kept * width_);
}

// The values of some neighbouring columns, sorted, from the rows before a time.
std::vector<double> Sample::column(size_t first, size_t count, double before) const {
  std::vector<double> found;
  for (size_t row = 0; row < lots_.size(); ++row) {
    if (has_time_ && values_[row * width_] >= before) continue;
    const std::span<const double> own = std::span(values_).subspan(row * width_ + first, count);
    std::ranges::copy_if(own, std::back_inserter(found),
                         [](double value) { return !std::isnan(value); });
  }
  std::ranges::sort(found);
  return found;
}

DataOptions Sample::fit(DataOptions options) {
  trim();
  double before =
      read_cut(options.holdout_from.value_or(""), options.time_format).value_or(INFINITY);
  if (has_time_ && !options.holdout_from) {
    const std::vector<double> times = column(0, 1, INFINITY);
    const auto held =
        static_cast<size_t>(std::llround(options.holdout * static_cast<double>(times.size())));
    before = times.empty() ? 0 : times[times.size() - std::max<size_t>(held, 1)];
    options.holdout_from = cut_text(before);
  }
  size_t first = has_time_ ? 1 : 0;
  for (auto& [name, feature] : options.described) {
    if (!is_unfitted(feature)) continue;
    const auto width = static_cast<size_t>(feature.width);
    if (feature.lacks_boundaries())
      feature.boundaries = boundaries_of(column(first, width, before), feature.buckets());
    for (size_t i = 0, count = feature.lacks_moments() ? width : 0; i < count; ++i)
      add_moments(column(first + i, 1, before), feature);
    first += width;
  }
  options.write_features();
  return options;
}

std::string fit_text(const DataOptions& fitted) {
  config::Value all = config::Value::map().set("features", fitted.features);
  return config::to_yaml(all.set("holdout_from", config::encode(fitted.holdout_from)));
}

DataOptions with_fit(DataOptions options, const std::string& text) {
  const config::Value all = config::parse_yaml(text, "the fitted features");
  if (options.holdout_by && !options.holdout_from && !all["holdout_from"].is_null())
    config::decode(all["holdout_from"], options.holdout_from);
  for (const std::string& name : all["features"].names) {
    const auto found = options.described.find(lowercase(name));
    if (found == options.described.end()) continue;
    Feature& own = found->second;
    Feature theirs;
    config::Section section;
    theirs.declare(section);
    section.read(all["features"][name]);
    if (own.lacks_boundaries() && own.quantiles == theirs.quantiles)
      own.boundaries = theirs.boundaries;
    if (own.lacks_moments() && own.width == theirs.width)
      std::tie(own.mean, own.deviation) = std::tie(theirs.mean, theirs.deviation);
  }
  options.write_features();
  return options;
}

}  // namespace flotilla::data
