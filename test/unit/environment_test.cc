#include "cluster/environment.h"

#include <map>

#include "base/resources.h"
#include "base/text.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using Map = std::map<std::string, std::string>;

cluster::Environment read(Map changes) {
  changes.insert({{"MS_ROLE", "MS_PSERVER"},
                  {"MS_SCHED_HOST", "host"},
                  {"MS_SCHED_PORT", "8118"},
                  {"MS_WORKER_NUM", "2"},
                  {"MS_SERVER_NUM", "1"}});
  return cluster::Environment::read(cluster::Variables(changes), cluster::Daemon::kServer);
}

}  // namespace

TEST_CASE("variables may be spelled as environment files leave them") {
  const Scratch scratch;
  const cluster::Environment environment =
      read({{"MS_ROLE", "\"ms_server\"\r"},
            {"MS_SCHED_HOST", " [::1] "},
            {"MS_SCHED_PORT", "'08118'"},
            {"MS_CLUSTER_TOKEN_FILE", scratch.write("token", "secret\r\n")}});
  CHECK(environment.scheduler.text() == "[::1]:8118");
  CHECK(environment.security.token == "secret");
}

TEST_CASE("a wrong variable is named, with the fix") {
  const std::vector<std::pair<Map, std::string>> cases{
      {{{"MS_ROLE", ""}}, "MS_ROLE is not set; set it to MS_PSERVER"},
      {{{"MS_ROLE", "MS_WORKER"}}, "but this program is pserver"},
      {{{"MS_SCHED_HOST", "host:80"}}, "with no port"},
      {{{"MS_SCHED_PORT", "70000"}}, "from 1 to 65535"},
      {{{"MS_WORKER_NUM", "0"}}, "MS_WORKER_NUM is '0'"},
      {{{"MS_SERVER_NUM", ""}}, "MS_SERVER_NUM is not set"},
      {{{"MS_CLUSTER_TOKEN_FILE", "/no/file"}}, "MS_CLUSTER_TOKEN_FILE: cannot read /no/file"},
      {{{"MS_SCHED_PORT", "8118 # ours"}}, "put the comment on a line of its own"},
      {{{"MS_ROLE", ""}, {"DMLC_ROLE", "worker"}}, "start worker, or set DMLC_ROLE=server"},
      {{{"MS_WORKER_NUM", ""}, {"DMLC_NUM_WORKER", "x"}}, "DMLC_NUM_WORKER is 'x'"},
      {{{"MS_NODE_PORT", "9-8"}}, "a range such as"},
      {{{"MS_ADVERTISE_PORT", "80"}}, "set MS_NODE_PORT"},
      {{{"MS_INTERFACE", "nothing0"}}, "MS_INTERFACE: this host has no interface 'nothing0'"},
      {{{"MS_HTTP_HOST", "0.0.0.0"}}, "set MS_HTTP_PORT"},
      {{{"MS_RECEIVE_MSG_TIMEOUT", "15s"}}, "seconds with no unit"},
      {{{"MS_RETRY_INTERVAL_LOWER", "5"}, {"MS_RETRY_INTERVAL_UPPER", "3"}}, "from 5"},
      {{{"MS_ETCD_ENDPOINTS", "a:1 b:2"}}, "between commas"},
      {{{"MS_ETCD_ENDPOINTS", "a"}, {"MS_ETCD_CA_FILE", "/ca"}}, "start each with https://"},
  };
  for (const auto& entry : cases) CHECK(has(error_of([&] { read(entry.first); }), entry.second));
}

TEST_CASE("our names come before aliases, and PORT counts only beside DMLC_ROLE") {
  const cluster::Environment ours =
      read({{"DMLC_NUM_WORKER", "7"}, {"PORT", "80"}, {"MS_INTERFACE", "lo"}});
  CHECK(ours.workers == 2);
  CHECK(ours.node_ports.first == 0);
  CHECK(ours.bind_host == "127.0.0.1");
  CHECK(read({{"MS_ROLE", ""}, {"DMLC_ROLE", "server"}, {"PORT", "80"}}).node_ports.first == 80);
}

TEST_CASE("only what is near one of our variables is doubted") {
  const auto doubts = [](const char* name) {
    return join(cluster::Variables(Map{{name, "1"}}).doubts());
  };
  CHECK(has(doubts("MS_TLS_CERT"), "did you mean 'MS_TLS_CERT_FILE'"));
  CHECK(has(doubts("MS_CLUSTER_TOKN"), "did you mean 'MS_CLUSTER_TOKEN'"));
  CHECK(has(doubts("MS_TOKEN_FILE"), "did you mean 'MS_CLUSTER_TOKEN_FILE'"));
  CHECK(has(doubts("ms_http_port"), "did you mean 'MS_HTTP_PORT'"));
  CHECK(has(doubts("export MS_NODE_ID"), "did you mean 'MS_NODE_ID'"));
  CHECK(has(doubts("\xEF\xBB\xBFMS_LOG_FORMAT"), "byte order mark"));
  for (const char* name : {"MS_ROLE", "MS_COMPILER_CACHE_ENABLE", "CMS_ROLE", "PATH"})
    CHECK(doubts(name).empty());
}

TEST_CASE("a cgroup of either version has the tightest limits on its way") {
  const Scratch scratch;
  const auto put = [&](const std::string& name, const std::string& text) {
    make_folder((scratch / name).parent_path());
    return scratch.write(name, text);
  };
  put("a/cpu.max", "250000 100000\n");
  put("a/b/cpu.max", "max 100000\n");
  put("a/memory.max", "9000\n");
  put("a/b/memory.max", "5000\n");
  put("a/b/memory.swap.max", "0\n");
  put("a/b/memory.stat", "anon 1000\nfile 3000\nshmem 200\ninactive_anon 7\n");
  const Cgroup second(put("second", "0::/a/b\n"), scratch / "");
  CHECK(second.allowed_cores(64) == 3);
  CHECK(second.allowed_cores(2) == 2);
  CHECK(second.memory_left() == 3800U);

  put("cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  put("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("memory/memory.limit_in_bytes", "9223372036854771712\n");
  const Cgroup first(put("first", "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n"), scratch / "");
  CHECK(first.allowed_cores(64) == 4);
  CHECK(!first.memory_limit());
}

}  // namespace flotilla::testing
