#include "cluster/environment.h"

#include <map>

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
  return cluster::Variables([&](const char* name) { return changes[name].c_str(); })
      .environment(cluster::Daemon::kServer);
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
  CHECK(environment.token == "secret");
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
  };
  for (const auto& entry : cases) CHECK(has(error_of([&] { read(entry.first); }), entry.second));
}

}  // namespace flotilla::testing
