#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace flotilla::watch {

// A page of Prometheus's text format. A name that ends in `_total` is a counter, and any other a
// gauge.
class MetricsText {
 public:
  using Labels = std::vector<std::pair<const char*, std::string>>;

  template <class Number>
  void add(const char* name, const char* help, Number value, const Labels& labels = {}) {
    add_sample(name, help, static_cast<double>(value), labels);
  }
  std::string text() const;

 private:
  void add_sample(const std::string& name, const char* help, double value, const Labels& labels);

  std::map<std::string, std::string> families_;
};

}  // namespace flotilla::watch
