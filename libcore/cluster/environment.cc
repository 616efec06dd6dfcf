#include "cluster/environment.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "table/shards.h"

namespace flotilla::cluster {
namespace {

constexpr size_t kMaxTokenBytes = 4096;
constexpr size_t kMaxNodeIdBytes = 100;

struct RoleName {
  const char* value;
  Daemon daemon;
  const char* program;
};
constexpr std::array<RoleName, 4> kRoles{{{"MS_SCHED", Daemon::kScheduler, "ms-sched"},
                                          {"MS_PSERVER", Daemon::kServer, "pserver"},
                                          {"MS_WORKER", Daemon::kWorker, "worker"},
                                          {"MS_SERVER", Daemon::kServer, "pserver"}}};

void check_role(const std::string& value, const RoleName& own) {
  const auto* given = std::find_if(kRoles.begin(), kRoles.end(), [&](const RoleName& role) {
    return equal_ignoring_case(role.value, value);
  });
  if (given == kRoles.end()) {
    throw InputError("MS_ROLE is {}, which is no role; for {}, set it to {}", quote(value),
                     own.program, own.value);
  }
  if (given->daemon != own.daemon) {
    throw InputError("MS_ROLE is {}, but this program is {}; start {}, or set MS_ROLE={}", value,
                     own.program, given->program, own.value);
  }
}

}  // namespace

// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
Variables::Variables() : lookup_([](const char* name) { return std::getenv(name); }) {}

Variables::Variables(Lookup lookup) : lookup_(std::move(lookup)) {}

std::optional<std::string> Variables::get(const char* name) const {
  const char* raw = lookup_(name);
  std::string_view value = trim(raw == nullptr ? "" : raw);
  if (value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'')) {
    value = trim(value.substr(1, value.size() - 2));
  }
  return value.empty() ? std::nullopt : std::optional(std::string(value));
}

bool Variables::describe_cluster() const {
  return get("MS_ROLE") || get("MS_SCHED_HOST") || get("MS_SCHED_PORT") || get("MS_WORKER_NUM") ||
         get("MS_SERVER_NUM");
}

std::string Variables::require(const char* name, const char* meaning) const {
  auto value = get(name);
  if (!value) throw InputError("{} is not set; set it to {}", name, meaning);
  return std::move(*value);
}

size_t Variables::number(const char* name, const char* meaning, size_t least, size_t most) const {
  const std::string text = require(name, meaning);
  const int64_t value = parse_integer(text).value_or(-1);
  if (std::cmp_less(value, least) || std::cmp_greater(value, most)) {
    throw InputError("{} is {}; set it to {}, from {} to {}", name, quote(text), meaning, least,
                     most);
  }
  return static_cast<size_t>(value);
}

std::string Variables::host(const char* name) const {
  std::string value = get(name).value_or("");
  if (value.starts_with('[') && value.ends_with(']')) value = value.substr(1, value.size() - 2);
  const bool has_port = std::count(value.begin(), value.end(), ':') == 1;
  if (has_port || value.find_first_of("/@[] \t#") != std::string::npos) {
    throw InputError("{} is {}; set it to a host's name or address alone, with no port", name,
                     quote(value));
  }
  return value;
}

uint16_t Variables::scheduler_port() const {
  return static_cast<uint16_t>(number("MS_SCHED_PORT", "the scheduler's port", 1, 65535));
}

net::Address Variables::scheduler() const {
  require("MS_SCHED_HOST", "the scheduler's name or address, such as 127.0.0.1");
  return {host("MS_SCHED_HOST"), scheduler_port()};
}

std::string Variables::token() const {
  const auto file = get("MS_CLUSTER_TOKEN_FILE");
  if (!file) return get("MS_CLUSTER_TOKEN").value_or("");
  if (get("MS_CLUSTER_TOKEN")) {
    throw InputError("MS_CLUSTER_TOKEN and MS_CLUSTER_TOKEN_FILE are both set; unset one");
  }
  try {
    const std::string contents = read_file(*file, kMaxTokenBytes);
    const size_t mark = contents.starts_with("\xEF\xBB\xBF") ? 3 : 0;
    std::string secret(trim(std::string_view(contents).substr(mark)));
    if (secret.empty()) throw InputError("{} is empty; write a secret into it", *file);
    return secret;
  } catch (const InputError& error) {
    throw InputError("MS_CLUSTER_TOKEN_FILE: {}", error.what());
  }
}

Environment Variables::environment(Daemon daemon) const {
  const RoleName& own = kRoles[static_cast<size_t>(daemon)];
  if (daemon == Daemon::kWorker && !get("MS_ROLE")) {
    throw InputError(
        "MS_ROLE is not set, though other MS_* variables are; set it to MS_WORKER to join a "
        "cluster, or unset them to train alone");
  }
  check_role(require("MS_ROLE", own.value), own);
  Environment result{scheduler(),
                     number("MS_WORKER_NUM", "the number of workers", 1, kMaxWorkers),
                     number("MS_SERVER_NUM", "the number of pservers", 0, table::kShards),
                     token(),
                     get("MS_NODE_ID").value_or(""),
                     host("MS_BIND_HOST"),
                     host("MS_ADVERTISE_HOST")};
  if (result.node_id.size() > kMaxNodeIdBytes || printable(result.node_id) != result.node_id) {
    throw InputError("MS_NODE_ID is {}; use at most {} printable characters", quote(result.node_id),
                     kMaxNodeIdBytes);
  }
  return result;
}

}  // namespace flotilla::cluster
