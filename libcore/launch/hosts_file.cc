#include "launch/hosts_file.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/environment.h"
#include "table/shards.h"

namespace flotilla::launch {
namespace {

constexpr size_t kMaxHostsBytes = 1 << 20;

struct Listing {
  std::vector<Host> hosts;
  bool counts_workers = false;
  bool counts_servers = false;
  bool counts_accelerators = false;
};

// It goes into ssh's command line, and from there into the commands of its configuration.
bool is_destination(const std::string& name) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<uint8_t>(c)) != 0 ||
           std::string_view("._-@:").find(c) != std::string_view::npos;
  };
  return !name.starts_with('-') && std::ranges::all_of(name, is_plain) &&
         std::ranges::count(name, ':') != 1;
}

void read_line(std::string line, const std::string& place, Listing& listing) {
  std::ranges::replace(line, '=', ' ');
  std::istringstream words(line.substr(0, line.find('#')));
  Host host;
  if (!(words >> host.name)) return;
  if (!is_destination(host.name)) {
    throw InputError(
        "{}: {} is not a host; write [user@]name, one a line, and put any port into ssh's "
        "configuration",
        place, quote(host.name));
  }
  for (std::string key, value; words >> key; value.clear()) {
    words >> value;
    const std::string role = lowercase(key);
    const bool is_worker = role == "workers" || role == "slots";
    const bool is_server = role == "servers" || role == "pservers";
    if (!is_worker && !is_server && role != "accelerators")
      throw InputError(
          "{}: {} is not known; after a host write workers=N, servers=N or accelerators=N", place,
          quote(key));
    const int64_t count = parse_integer(value).value_or(-1);
    if (count < 0 || std::cmp_greater(count, cluster::kMaxWorkers))
      throw InputError("{}: {} is {}; give a whole number", place, key, quote(value));
    (is_worker   ? host.workers
     : is_server ? host.servers
                 : host.accelerators) += static_cast<size_t>(count);
    (is_worker   ? listing.counts_workers
     : is_server ? listing.counts_servers
                 : listing.counts_accelerators) = true;
  }
  listing.hosts.push_back(host);
}

size_t total_of(const std::vector<Host>& hosts, size_t Host::*role) {
  size_t total = 0;
  for (const Host& host : hosts) total += host.*role;
  return total;
}

}  // namespace

std::vector<Host> read_hosts(const Path& file, const Wanted& wanted) {
  std::string text = read_file(file, kMaxHostsBytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos)
    throw InputError("{} is not UTF-8 text; save it as that", file.string());
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  Listing listing;
  size_t number = 0;
  for (const std::string& line : split(text, '\n'))
    read_line(line, fmt::format("{}:{}", file.string(), ++number), listing);
  std::vector<Host>& hosts = listing.hosts;
  if (hosts.empty()) throw InputError("{} names no host; write one a line", file.string());

  const auto settle = [&](size_t Host::*role, const char* name, bool is_counted,
                          std::optional<size_t> asked, size_t usual) {
    for (size_t i = 0; !is_counted && i < asked.value_or(usual); ++i)
      ++(hosts[i % hosts.size()].*role);
    if (asked && total_of(hosts, role) != *asked) {
      throw InputError("{0} has {1} {2} in all, but --{2} is {3}; leave the flag out",
                       file.string(), total_of(hosts, role), name, *asked);
    }
  };
  settle(&Host::workers, "workers", listing.counts_workers, wanted.workers, hosts.size());
  settle(&Host::servers, "servers", listing.counts_servers, wanted.servers, wanted.default_servers);
  settle(&Host::accelerators, "accelerators", listing.counts_accelerators, wanted.accelerators, 0);
  const size_t workers = total_of(hosts, &Host::workers);
  if (workers == 0 || workers > cluster::kMaxWorkers ||
      total_of(hosts, &Host::servers) > table::kShards) {
    throw InputError("{} must have from 1 to {} workers, and at most {} servers", file.string(),
                     cluster::kMaxWorkers, table::kShards);
  }
  std::erase_if(hosts, [&](const Host& host) {
    const bool is_unused = host.workers + host.servers + host.accelerators == 0;
    if (is_unused) log::warning("{} gives {} nothing to run", file.string(), host.name);
    return is_unused;
  });
  return hosts;
}

}  // namespace flotilla::launch
