#include "cluster/variables.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace flotilla::cluster {
namespace {

constexpr std::string_view kKnown =
    "MS_ROLE MS_SCHED_HOST MS_SCHED_PORT MS_WORKER_NUM MS_SERVER_NUM MS_NODE_ID MS_STRATEGY_FILE "
    "MS_OUTPUT MS_BIND_HOST MS_ADVERTISE_HOST MS_WORKER_IP MS_INTERFACE MS_NODE_PORT "
    "MS_ADVERTISE_PORT MS_CLUSTER_TOKEN MS_CLUSTER_TOKEN_FILE MS_TLS_CA_FILE MS_TLS_CERT_FILE "
    "MS_TLS_KEY_FILE MS_ETCD_ENDPOINTS MS_ETCD_PREFIX MS_ETCD_CA_FILE MS_ETCD_CERT_FILE "
    "MS_ETCD_KEY_FILE MS_HTTP_HOST MS_HTTP_PORT MS_LOG_FORMAT MS_TOPO_TIMEOUT MS_NODE_TIMEOUT "
    "MS_HEARTBEAT_RETRY_TIMEOUT MS_RECEIVE_MSG_TIMEOUT MS_RETRY_INTERVAL_LOWER "
    "MS_RETRY_INTERVAL_UPPER MS_DISABLE_HEARTBEAT MS_ENABLE_RECOVERY MS_RECOVERY_PATH "
    "MS_RECOVERY_INTERVAL MS_WORKER_KIND";

constexpr std::array<std::pair<std::string_view, const char*>, 9> kAliases{{
    {"MS_ROLE", "DMLC_ROLE"},
    {"MS_SCHED_HOST", "DMLC_PS_ROOT_URI"},
    {"MS_SCHED_PORT", "DMLC_PS_ROOT_PORT"},
    {"MS_WORKER_NUM", "DMLC_NUM_WORKER"},
    {"MS_SERVER_NUM", "DMLC_NUM_SERVER"},
    {"MS_WORKER_IP", "DMLC_NODE_HOST"},
    {"MS_INTERFACE", "DMLC_INTERFACE"},
    {"MS_NODE_PORT", "PORT"},
    {"MS_OUTPUT", "MS_RECOVERY_PATH"},
}};

}  // namespace

Variables::Variables() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos)
      all_.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
}

std::optional<std::string> Variables::exactly(const std::string& name) const {
  const auto found = all_.find(name);
  std::string_view value = found == all_.end() ? "" : trim(found->second);
  if (value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'')) {
    value = trim(value.substr(1, value.size() - 2));
  }
  return value.empty() ? std::nullopt : std::optional(std::string(value));
}

// Many programs read PORT, so it counts only among the variables of ps-lite.
std::string Variables::spelling(const std::string& name) const {
  for (const auto& [own, alias] : kAliases) {
    if (own != name || exactly(name) || !exactly(alias)) continue;
    if (std::string_view(alias) != "PORT" || spelling("MS_ROLE") != "MS_ROLE") return alias;
  }
  return name;
}

std::optional<std::string> Variables::get(const std::string& name) const {
  return exactly(spelling(name));
}

void Variables::refuse(const std::string& name, const std::string& fix) const {
  const std::string value = get(name).value_or("");
  throw InputError("{} is {}; {}", spelling(name), quote(value),
                   value.find(" #") != std::string::npos ? "put the comment on a line of its own"
                                                         : "set it to " + fix);
}

std::string Variables::require(const std::string& name, const char* meaning) const {
  auto value = get(name);
  if (!value) throw InputError("{} is not set; set it to {}", name, meaning);
  return std::move(*value);
}

size_t Variables::number(const std::string& name, const char* meaning, size_t least,
                         size_t most) const {
  const int64_t value = parse_integer(require(name, meaning)).value_or(-1);
  if (std::cmp_less(value, least) || std::cmp_greater(value, most))
    refuse(name, fmt::format("{}, from {} to {}", meaning, least, most));
  return static_cast<size_t>(value);
}

std::optional<double> Variables::seconds(const std::string& name, double least) const {
  constexpr double kYear = 365 * 24 * 3600;
  const auto text = get(name);
  if (!text) return std::nullopt;
  const double value = parse_number(*text).value_or(-1);
  if (value < least || value > kYear)
    refuse(name, fmt::format("a number of seconds with no unit, from {} to {}", least, kYear));
  return value;
}

std::optional<bool> Variables::flag(const std::string& name) const {
  const std::string text = lowercase(get(name).value_or(""));
  if (text.empty()) return std::nullopt;
  if (text == "1" || text == "true" || text == "yes" || text == "on") return true;
  if (text == "0" || text == "false" || text == "no" || text == "off") return false;
  refuse(name, "1 or 0");
}

std::string Variables::host(const std::string& name) const {
  std::string value = get(name).value_or("");
  if (value.starts_with('[') && value.ends_with(']')) value = value.substr(1, value.size() - 2);
  const bool has_port = std::count(value.begin(), value.end(), ':') == 1;
  if (has_port || value.find_first_of("/@[] \t#") != std::string::npos)
    refuse(name, "a host's name or address alone, with no port");
  return value;
}

std::optional<Ports> Variables::ports(const std::string& name) const {
  const auto text = get(name);
  if (!text) return std::nullopt;
  const std::vector<std::string> ends = split(*text, '-');
  const int64_t first = parse_integer(trim(ends.front())).value_or(-1);
  const int64_t last = parse_integer(trim(ends.back())).value_or(-1);
  if (ends.size() > 2 || first < 0 || last < first || last > UINT16_MAX || (first == 0 && last > 0))
    refuse(name, "a port, or a range such as 8200-8210");
  return Ports{static_cast<uint16_t>(first), static_cast<uint16_t>(last)};
}

std::optional<std::string> Variables::secret_file(const std::string& name) const {
  auto value = get(name);
  std::error_code ignored;
  if (!value || std::filesystem::exists(*value, ignored)) return value;
  const Path folder = Path(*value).parent_path();
  const bool is_path = value->starts_with('/') || value->starts_with('.') ||
                       std::filesystem::exists(folder, ignored);
  if (is_path) return value;
  throw InputError("{} names no file in {}; set it to the file's path, and not to what it holds",
                   name, std::filesystem::current_path(ignored).string());
}

// MindSpore has many variables of its own, so only those that are near ours are doubted.
std::vector<std::string> Variables::doubts() const {
  const std::vector<std::string> known = split(kKnown, ' ');
  std::vector<std::string> lines;
  for (const auto& [name, value] : all_) {
    const size_t start = lowercase(name).find("ms_");
    if (start == std::string::npos || std::ranges::count(known, name) > 0) continue;
    const std::string word = name.substr(start);
    const auto meant = std::ranges::find_if(known, [&](const std::string& each) {
      return equal_ignoring_case(each, trim(word)) || (start == 0 && each == word + "_FILE") ||
             (word == "MS_WORKER_TYPE" && each == "MS_WORKER_KIND") ||
             (start == 0 && word.starts_with("MS_TOKEN") && each == "MS_CLUSTER" + word.substr(2));
    });
    const std::string hint = suggest(meant != known.end() ? *meant : word, known);
    const bool is_prefixed =
        start > 0 &&
        (std::isalnum(static_cast<uint8_t>(name[start - 1])) != 0 || name[start - 1] == '_');
    if (is_prefixed || !hint.ends_with('?')) continue;
    lines.push_back(fmt::format(
        "the variable {}{} is not read{}", quote(name),
        name.starts_with("\xEF\xBB\xBF") ? ", which starts with a byte order mark," : "", hint));
  }
  return lines;
}

}  // namespace flotilla::cluster
