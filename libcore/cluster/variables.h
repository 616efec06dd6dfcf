// The variables that Flotilla reads, under any of their names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace flotilla::cluster {

struct Ports {
  uint16_t first = 0;  // 0 leaves the choice to the system.
  uint16_t last = 0;
};

// Every function throws an InputError that names the variable, as it was spelled, and the fix.
class Variables {
 public:
  using Map = std::map<std::string, std::string>;

  Variables();  // The process's own.
  explicit Variables(Map all) : all_(std::move(all)) {}

  // The name under which it is set: its own, or else an alias.
  std::string spelling(const std::string& name) const;
  // Without the quotes, spaces and line end that environment files leave. Empty is unset.
  std::optional<std::string> get(const std::string& name) const;
  std::string require(const std::string& name, const char* meaning) const;

  size_t number(const std::string& name, const char* meaning, size_t least, size_t most) const;
  std::optional<double> seconds(const std::string& name, double least) const;
  std::optional<bool> flag(const std::string& name) const;
  // Empty if it is unset.
  std::string host(const std::string& name) const;
  // One port, or a range such as 8200-8210.
  std::optional<Ports> ports(const std::string& name) const;
  // The path of a file with a secret. The secret itself, given by mistake, is not shown.
  std::optional<std::string> secret_file(const std::string& name) const;

  // A warning for each variable that looks like a misspelling of one of ours.
  std::vector<std::string> doubts() const;
  const Map& all() const { return all_; }

 private:
  std::optional<std::string> exactly(const std::string& name) const;
  [[noreturn]] void refuse(const std::string& name, const std::string& fix) const;

  Map all_;
};

}  // namespace flotilla::cluster
