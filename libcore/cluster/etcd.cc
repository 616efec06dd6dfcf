#include "cluster/etcd.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "net/http.h"

namespace flotilla::cluster {
namespace {

using nlohmann::json;

constexpr unsigned kNotFound = 404;

// Calls `read` with a reply. The gateway leaves out what is zero, false or empty.
template <class Read>
auto read_reply(const std::string& text, const Read& read) {
  try {
    return read(json::parse(text));
  } catch (const json::exception&) {
    throw Error("what answers at MS_ETCD_ENDPOINTS is not etcd 3.4 or later");
  }
}

// It writes 64-bit numbers as text.
int64_t big_number(const json& object, const char* key) {
  const std::string text = object.value(key, "0");
  return std::strtoll(text.c_str(), nullptr, 10);
}

Etcd::Endpoint parse_endpoint(std::string text) {
  const std::string whole = text;
  Etcd::Endpoint endpoint{.is_https = lowercase(text).starts_with("https://")};
  if (endpoint.is_https || lowercase(text).starts_with("http://"))
    text.erase(0, text.find("//") + 2);
  if (text.ends_with('/')) text.pop_back();
  if (text.find(':') == std::string::npos || text.ends_with(']')) text += ":2379";
  const auto address = net::Address::parse(text);
  if (!address)
    throw InputError(
        "MS_ETCD_ENDPOINTS has {}; list members such as http://etcd-1:2379, between commas",
        quote(whole));
  endpoint.address = *address;
  return endpoint;
}

}  // namespace

std::vector<Etcd::Endpoint> Etcd::parse_endpoints(const std::string& list) {
  if (list.find('@') != std::string::npos)
    throw InputError(
        "MS_ETCD_ENDPOINTS has a user's name or password; use MS_ETCD_CERT_FILE to tell etcd who "
        "calls");
  std::vector<Endpoint> endpoints;
  for (const std::string& each : split(list, ',')) {
    if (!trim(each).empty() || endpoints.empty())
      endpoints.push_back(parse_endpoint(std::string(trim(each))));
  }
  return endpoints;
}

std::optional<Etcd::Entry> Etcd::Contents::find(const std::string& key) const {
  const auto found = entries.find(key);
  return found != entries.end() ? std::optional(found->second) : std::nullopt;
}

std::string Etcd::local_host() const {
  const std::lock_guard lock(mutex_);
  return local_host_;
}

std::string Etcd::encoded(const std::string& key) const {
  return net::to_base64(options_.prefix + "/" + key);
}

std::string Etcd::post(const char* path, const std::string& body, double seconds) {
  const size_t count = options_.endpoints.size();
  const double deadline = monotonic_seconds() + seconds;
  std::string trouble;
  size_t refusals = 0;
  for (size_t first = favourite_, turn = 0; turn < count; ++turn) {
    const auto& [address, is_https] = options_.endpoints[(first + turn) % count];
    try {
      const net::HttpReply reply =
          net::http_call({.address = address,
                          .path = path,
                          .json = body,
                          .certificates = is_https ? options_.certificates : nullptr,
                          .seconds = seconds / static_cast<double>(std::min<size_t>(count, 2))});
      const bool is_gone =
          reply.status == kNotFound && reply.body.find("lease not found") != std::string::npos;
      if (reply.status != 200 && !is_gone)
        throw Error("it answers {} {}", reply.status, quote(trim(reply.body)));
      favourite_ = first + turn;
      const std::lock_guard lock(mutex_);
      local_host_ = reply.local_host;
      return reply.body;
    } catch (const Error& error) {
      trouble = fmt::format("cannot use etcd at {}: {}", address.text(), error.what());
      refusals += dynamic_cast<const InputError*>(&error) != nullptr ? 1 : 0;
    }
    favourite_ = first + turn + 1;
    if (monotonic_seconds() > deadline) break;
  }
  if (refusals == count) throw InputError("{}", trouble);
  throw Error("{}", trouble);
}

Etcd::Contents Etcd::read(double seconds) {
  const json request{{"key", encoded("")}, {"range_end", net::to_base64(options_.prefix + "0")}};
  return read_reply(post("/v3/kv/range", request.dump(), seconds), [&](const json& reply) {
    Contents contents{big_number(reply.at("header"), "revision")};
    for (const json& entry : reply.value("kvs", json::array())) {
      const std::string key = net::from_base64(entry.value("key", ""));
      contents.entries[key.substr(std::min(key.size(), options_.prefix.size() + 1))] = {
          net::from_base64(entry.value("value", "")), big_number(entry, "mod_revision")};
    }
    return contents;
  });
}

bool Etcd::change_if(const std::string& key, const std::optional<std::string>& value,
                     const std::vector<Change>& changes, double seconds) {
  json condition{
      {"key", encoded(key)}, {"result", "EQUAL"}, {"target", value ? "VALUE" : "CREATE"}};
  condition[value ? "value" : "create_revision"] = value ? net::to_base64(*value) : "0";
  json request;
  request["compare"].push_back(condition);
  for (const Change& change : changes) {
    json fields{{"key", encoded(change.key)}};
    if (change.value)
      fields.update(
          {{"value", net::to_base64(*change.value)}, {"lease", std::to_string(change.lease)}});
    request["success"].push_back({{change.value ? "request_put" : "request_delete_range", fields}});
  }
  return read_reply(post("/v3/kv/txn", request.dump(), seconds),
                    [](const json& reply) { return reply.value("succeeded", false); });
}

int64_t Etcd::grant(int64_t lease_seconds, double seconds) {
  return read_reply(
      post("/v3/lease/grant", fmt::format(R"({{"TTL":"{}"}})", lease_seconds), seconds),
      [](const json& reply) { return big_number(reply, "ID"); });
}

bool Etcd::renew(int64_t lease, double seconds) {
  return read_reply(post("/v3/lease/keepalive", fmt::format(R"({{"ID":"{}"}})", lease), seconds),
                    [](const json& reply) { return big_number(reply.at("result"), "TTL") > 0; });
}

void Etcd::revoke(int64_t lease, double seconds) {
  post("/v3/lease/revoke", fmt::format(R"({{"ID":"{}"}})", lease), seconds);
}

}  // namespace flotilla::cluster
