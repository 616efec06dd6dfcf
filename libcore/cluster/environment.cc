#include "cluster/environment.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/election.h"
#include "net/certificates.h"
#include "net/interface.h"
#include "table/shards.h"

namespace flotilla::cluster {
namespace {

constexpr size_t kMaxTokenBytes = 4096;
constexpr size_t kMaxNodeIdBytes = 100;

struct RoleName {
  const char* value;
  const char* alias;  // As ps-lite has it.
  Daemon daemon;
  const char* program;
};
constexpr std::array<RoleName, 4> kRoles{{{"MS_SCHED", "scheduler", Daemon::kScheduler, "ms-sched"},
                                          {"MS_PSERVER", "server", Daemon::kServer, "pserver"},
                                          {"MS_WORKER", "worker", Daemon::kWorker, "worker"},
                                          {"MS_SERVER", "server", Daemon::kServer, "pserver"}}};

void check_role(const Variables& variables, Daemon daemon) {
  const RoleName& own = kRoles[static_cast<size_t>(daemon)];
  if (daemon == Daemon::kWorker && !variables.get("MS_ROLE")) {
    throw InputError(
        "MS_ROLE is not set, though other MS_* or DMLC_* variables are; set it to MS_WORKER to "
        "join a "
        "cluster, or unset them to train alone");
  }
  const std::string value = variables.require("MS_ROLE", own.value);
  const std::string name = variables.spelling("MS_ROLE");
  const auto word = name == "MS_ROLE" ? &RoleName::value : &RoleName::alias;
  const auto* given = std::find_if(kRoles.begin(), kRoles.end(), [&](const RoleName& role) {
    return equal_ignoring_case(role.*word, value);
  });
  if (given == kRoles.end()) {
    throw InputError("{} is {}, which is no role; for {}, set it to {}", name, quote(value),
                     own.program, own.*word);
  }
  if (given->daemon != own.daemon) {
    throw InputError("{0} is {1}, but this program is {2}; start {3}, or set {0}={4}", name, value,
                     own.program, given->program, own.*word);
  }
}

std::string read_token(const Variables& variables) {
  if (!variables.get("MS_CLUSTER_TOKEN_FILE"))
    return variables.get("MS_CLUSTER_TOKEN").value_or("");
  if (variables.get("MS_CLUSTER_TOKEN")) {
    throw InputError("MS_CLUSTER_TOKEN and MS_CLUSTER_TOKEN_FILE are both set; unset one");
  }
  const std::string file = variables.secret_file("MS_CLUSTER_TOKEN_FILE").value_or("");
  try {
    const std::string contents = read_file(file, kMaxTokenBytes);
    const size_t mark = contents.starts_with("\xEF\xBB\xBF") ? 3 : 0;
    std::string secret(trim(std::string_view(contents).substr(mark)));
    if (secret.empty()) throw InputError("{} is empty; write a secret into it", file);
    return secret;
  } catch (const InputError& error) {
    throw InputError("MS_CLUSTER_TOKEN_FILE: {}", error.what());
  }
}

net::Certificates::Files read_pem_files(const Variables& variables, const std::string& prefix) {
  const auto path = [&](const char* suffix) {
    return variables.secret_file(prefix + suffix).value_or("");
  };
  if (variables.get(prefix + "_CERT_FILE") || variables.get(prefix + "_KEY_FILE")) {
    variables.require(prefix + "_CERT_FILE", "this host's certificate, to go with its key");
    variables.require(prefix + "_KEY_FILE", "the key of this host's certificate");
  }
  return {prefix, path("_CA_FILE"), path("_CERT_FILE"), path("_KEY_FILE")};
}

std::shared_ptr<Etcd> read_etcd(const Variables& variables) {
  const auto list = variables.get("MS_ETCD_ENDPOINTS");
  if (!list) return nullptr;
  Etcd::Options options{Etcd::parse_endpoints(*list),
                        variables.get("MS_ETCD_PREFIX").value_or("/flotilla")};
  const net::Certificates::Files files = read_pem_files(variables, "MS_ETCD");
  if (std::ranges::any_of(options.endpoints, &Etcd::Endpoint::is_https)) {
    options.certificates = std::make_shared<net::Certificates>(files);
  } else if (!files.authority.empty() || !files.certificate.empty()) {
    throw InputError(
        "MS_ETCD_* names certificates, but MS_ETCD_ENDPOINTS is plain HTTP; start each with "
        "https://");
  }
  return std::make_shared<Etcd>(std::move(options));
}

std::string read_bind_host(const Variables& variables, bool is_node) {
  std::string host = variables.host("MS_BIND_HOST");
  if (host.empty() && is_node) host = variables.host("MS_WORKER_IP");
  const auto interface = variables.get("MS_INTERFACE");
  try {
    return host.empty() && interface ? net::address_of_interface(*interface) : host;
  } catch (const InputError& error) {
    throw InputError("{}: {}", variables.spelling("MS_INTERFACE"), error.what());
  }
}

bool read_is_accelerator(const Variables& variables) {
  const std::string kind = variables.get("MS_WORKER_KIND").value_or("cpu");
  if (equal_ignoring_case(kind, "accelerator")) return true;
  if (equal_ignoring_case(kind, "cpu")) return false;
  throw InputError("MS_WORKER_KIND is {}; set it to cpu or accelerator", quote(kind));
}

void read_ports(const Variables& variables, Environment& environment) {
  const Ports ports = environment.node_ports = variables.ports("MS_NODE_PORT").value_or(Ports());
  if (!variables.get("MS_ADVERTISE_PORT")) return;
  if (ports.first == 0)
    throw InputError("MS_ADVERTISE_PORT needs a fixed port to stand for; set MS_NODE_PORT");
  environment.advertise_port =
      variables.number("MS_ADVERTISE_PORT", "the outer number of the first MS_NODE_PORT", 1,
                       UINT16_MAX - (ports.last - ports.first));
}

void read_retries(const Variables& variables, Environment& environment) {
  environment.return_seconds = variables.seconds("MS_HEARTBEAT_RETRY_TIMEOUT", 0);
  const auto least = variables.seconds("MS_RETRY_INTERVAL_LOWER", 0);
  const auto most = variables.seconds("MS_RETRY_INTERVAL_UPPER", least.value_or(0));
  if (least || most)
    environment.retry_seconds = {least.value_or(0), most.value_or(least.value_or(0))};
}

}  // namespace

bool describes_cluster(const Variables& variables) {
  return std::ranges::any_of(std::array{"MS_ROLE", "MS_SCHED_HOST", "MS_SCHED_PORT",
                                        "MS_WORKER_NUM", "MS_SERVER_NUM", "MS_ETCD_ENDPOINTS"},
                             [&](const char* name) { return variables.get(name).has_value(); });
}

uint16_t read_scheduler_port(const Variables& variables) {
  return static_cast<uint16_t>(variables.number("MS_SCHED_PORT", "the scheduler's port", 1, 65535));
}

net::Security read_security(const Variables& variables) {
  net::Security security{read_token(variables)};
  std::error_code ignored;
  if (security.token.find('/') != std::string::npos &&
      std::filesystem::is_regular_file(security.token, ignored))
    log::warning(
        "the token is the path of a file, which is easy to guess; set MS_CLUSTER_TOKEN_FILE to it");
  if (security.token.starts_with("-----BEGIN CERTIFICATE"))
    log::warning(
        "the token is a certificate, which is no secret; make one with `openssl rand -hex 32`");
  const net::Certificates::Files files = read_pem_files(variables, "MS_TLS");
  if (files.authority.empty() && files.certificate.empty()) return security;
  variables.require("MS_TLS_CA_FILE", "the certificate of the cluster's authority");
  variables.require("MS_TLS_CERT_FILE", "this host's certificate");
  security.certificates = std::make_shared<net::Certificates>(files);
  if (const std::string flaw = security.certificates->flaw(); !flaw.empty())
    log::warning("MS_TLS_CERT_FILE is likely to be refused, as it fails against MS_TLS_CA_FILE: {}",
                 flaw);
  return security;
}

Contact Contact::read(const Variables& variables) {
  Contact contact{.etcd = read_etcd(variables),
                  .answer_seconds = variables.seconds("MS_RECEIVE_MSG_TIMEOUT", 0.1)};
  if (!contact.etcd)
    variables.require("MS_SCHED_HOST", "the scheduler's name or address, such as 127.0.0.1");
  contact.scheduler.host = variables.host("MS_SCHED_HOST");
  if (!contact.etcd || variables.get("MS_SCHED_PORT"))
    contact.scheduler.port = read_scheduler_port(variables);
  contact.security = read_security(variables);
  return contact;
}

net::Address Contact::find(double seconds) const {
  return etcd ? find_leader(*etcd, seconds) : scheduler;
}

std::string Contact::describe() const {
  return etcd ? fmt::format("of {} in etcd", etcd->options().prefix) : "at " + scheduler.text();
}

Watching Watching::read(const Variables& variables) {
  Watching watching{variables.ports("MS_HTTP_PORT"), variables.host("MS_HTTP_HOST")};
  if (!watching.http_host.empty() && !watching.http_ports)
    throw InputError("MS_HTTP_HOST is set, but nothing is served without a port; set MS_HTTP_PORT");
  if (watching.http_host.empty()) watching.http_host = "127.0.0.1";
  watching.notify_socket = variables.get("NOTIFY_SOCKET").value_or("");
  watching.watchdog_seconds =
      parse_number(variables.get("WATCHDOG_USEC").value_or("")).value_or(0) / 1e6;
  return watching;
}

Environment Environment::read(const Variables& variables, Daemon daemon) {
  check_role(variables, daemon);
  const bool is_node = daemon != Daemon::kScheduler;
  Environment result{Contact::read(variables),
                     variables.number("MS_WORKER_NUM", "the number of workers", 1, kMaxWorkers),
                     variables.number("MS_SERVER_NUM", "the number of pservers", 0, table::kShards),
                     variables.get("MS_NODE_ID").value_or(""),
                     read_bind_host(variables, is_node),
                     variables.host("MS_ADVERTISE_HOST")};
  if (result.node_id.size() > kMaxNodeIdBytes || printable(result.node_id) != result.node_id) {
    throw InputError("MS_NODE_ID is {}; use at most {} printable characters", quote(result.node_id),
                     kMaxNodeIdBytes);
  }
  if (is_node && result.advertise_host.empty())
    result.advertise_host = variables.host("MS_WORKER_IP");
  result.is_accelerator = daemon == Daemon::kWorker && read_is_accelerator(variables);
  read_ports(variables, result);
  read_retries(variables, result);
  result.watching = Watching::read(variables);
  result.watching.security = result.security;
  return result;
}

std::vector<std::string> read_job_settings(const Variables& variables, bool has_job) {
  std::vector<std::string> settings;
  const auto add = [&](const char* key, std::optional<double> value) {
    if (value) settings.push_back(fmt::format("{}={}", key, *value));
  };
  add("cluster.join_timeout", variables.seconds("MS_TOPO_TIMEOUT", 0.1));
  add("cluster.node_timeout", variables.seconds("MS_NODE_TIMEOUT", 1));
  add("checkpoint.every_seconds", variables.seconds("MS_RECOVERY_INTERVAL", 0));
  if (variables.flag("MS_ENABLE_RECOVERY") == false) add("cluster.recovery_timeout", 0);
  if (variables.flag("MS_DISABLE_HEARTBEAT") == true) {
    for (const char* key : {"cluster.node_timeout", "cluster.progress_timeout"})
      add(key, 24 * 3600);
  }
  if (!has_job)
    std::erase_if(settings,
                  [](const std::string& each) { return !each.starts_with("cluster.join_"); });
  return settings;
}

}  // namespace flotilla::cluster
