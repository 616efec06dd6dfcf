// `worker serve`: the shelf, the service and the daemons' HTTP port, until a signal.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "base/host.h"
#include "base/log.h"
#include "base/resources.h"
#include "base/text.h"
#include "serve/commands.h"
#include "serve/service.h"
#include "watch/monitor.h"

namespace flotilla::serve {
namespace {

constexpr uint16_t kUsualPort = 8000;
constexpr std::chrono::milliseconds kTurn{50};
constexpr int kTurnsBetweenLooks = 4;

bool is_fit_for_path(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '.' || letter == '_' ||
         letter == '-';
}

// The usual soft limit is below the number of callers.
void allow_all_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

cluster::Environment environment_of(const ServingArguments& arguments,
                                    const cluster::Variables& variables) {
  cluster::Variables::Map all = variables.all();
  if (arguments.port || !variables.get("MS_HTTP_PORT"))
    all["MS_HTTP_PORT"] = std::to_string(arguments.port.value_or(kUsualPort));
  if (!arguments.host.empty()) all["MS_HTTP_HOST"] = arguments.host;
  cluster::Environment environment;
  environment.watching = cluster::Watching::read(cluster::Variables(all));
  environment.watching.security = cluster::read_security(variables);
  return environment;
}

}  // namespace

void serve(const ServingArguments& arguments, const cluster::Variables& variables) {
  const cluster::Environment environment = environment_of(arguments, variables);
  if (!std::ranges::all_of(arguments.name, is_fit_for_path))
    throw InputError("--name is {}; use only letters, digits and . _ -", quote(arguments.name));
  allow_all_descriptors();
  Pulse pulse;
  Shelf shelf(arguments.model, pulse);
  catch_stop_signals();
  catch_hangups();
  std::signal(SIGPIPE, SIG_IGN);
  const size_t threads = arguments.threads.value_or(Cgroup().allowed_cores(usable_cores().size()));
  Service service(shelf, {arguments.name, threads, arguments.max_queue});
  watch::Monitor monitor(
      environment, "scoring server", arguments.trusts_network,
      {arguments.max_request_bytes, std::bind_front(&Service::handle, &service)});
  // It answers through the monitor, so on any way out it stops first.
  const std::unique_ptr<Service, void (*)(Service*)> running(&service,
                                                             [](Service* own) { own->stop(); });
  log::info("scoring on {} at /v2/models/{}/infer", counted(threads, "thread"),
            arguments.name.empty() ? "model" : arguments.name);

  std::future<void> look;  // A large base takes long to check.
  for (int turn = 1; caught_signal() == 0; ++turn) {
    if (monitor.beat())
      monitor.show({"serving " + shelf.stock()->model->manifest().version(), "",
                    std::bind_front(&Service::add_metrics, &service)});
    std::this_thread::sleep_for(kTurn);
    service.refuse_overdue();
    if (turn < kTurnsBetweenLooks ||
        (look.valid() && look.wait_for(std::chrono::seconds(0)) != std::future_status::ready))
      continue;
    look = std::async(std::launch::async, &Shelf::refresh, &shelf);
    turn = 0;
  }
  pulse.cancel();
}

}  // namespace flotilla::serve
