#include "watch/report.h"

#include <nlohmann/json.hpp>

#include "base/host.h"
#include "base/text.h"
#include "cluster/membership.h"

namespace flotilla::watch {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kPage =
#include "page_text.inc"
    ;
constexpr std::string_view kDataPlace = "{/*data*/}";

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json node_json(const wire::NodeStatusT& node) {
  Json lanes = Json::array();
  for (uint32_t lane = node.first_lane; lane < node.end_lane; ++lane) lanes.push_back(lane);
  const wire::LoadT load = node.load ? *node.load : wire::LoadT();
  return {{"name", node.name},
          {"role", cluster::role_name(node.role)},
          {"state", node.state},
          {"host", node.host},
          {"pid", node.pid},
          {"address", node.address},
          {"http_address", node.http_address},
          {"lanes", lanes},
          {"stage", node.stage >= 0 ? Json(node.stage) : Json()},
          {"shards", node.shards},
          {"threads", node.threads},
          {"device", node.device},
          {"examples", node.examples},
          {"table_rows", node.table_rows},
          {"silent_seconds", node.silent_seconds},
          {"examples_per_second", load.examples_per_second},
          {"busy", load.busy},
          {"cores_used", load.cores_used},
          {"cores", load.cores},
          {"memory_bytes", load.memory_bytes},
          {"memory_limit", load.memory_limit},
          {"memory_left", load.memory_left}};
}

Json job_json(const wire::StatusT& status) {
  Json nodes = Json::array();
  for (const auto& node : status.nodes) nodes.push_back(node_json(*node));
  Json tables = Json::array();
  for (const auto& table : status.tables) tables.push_back(table_json(*table));
  return {{"state", status.state},
          {"pass", status.pass.empty() ? Json() : Json(status.pass)},
          {"waiting_for", status.waiting_for},
          {"step", status.step},
          {"steps", status.steps},
          {"examples", status.examples},
          {"loss", status.loss},
          {"auc", status.auc > 0 ? Json(status.auc) : Json()},
          {"examples_per_second", status.examples_per_second},
          {"seconds_left", status.seconds_left},
          {"recoveries", status.recoveries},
          {"checkpoint", status.checkpoint},
          {"copying", status.is_copying},
          {"slowest", status.slowest},
          {"nodes", nodes},
          {"tables", tables}};
}

Json marks_json(const std::deque<History::Mark>& marks) {
  Json list = Json::array();
  for (const auto& [time, step, bytes] : marks)
    list.push_back({{"time", time}, {"step", step}, {"bytes", bytes}});
  return list;
}

Json report_json(const wire::StatusT& status, const History& history, bool is_live) {
  Json curves = Json::object();
  for (const auto& [name, curve] : history.curves) {
    for (const auto& [step, value] : curve.points) curves[name].push_back({step, value});
  }
  Json lines = Json::array();
  for (const auto& [time, level, text] : history.lines)
    lines.push_back(
        {{"time", time}, {"alarming", level != log::Level::kInfo}, {"text", printable(text)}});
  Json json = job_json(status);
  json["slowest"] = history.slowest;
  json["history"] = {{"live", is_live},
                     {"version", FLOTILLA_VERSION},
                     {"output", history.output},
                     {"facts", history.facts},
                     {"now", wall_seconds()},
                     {"started_at", history.started_at},
                     {"curves", curves},
                     {"results", history.results},
                     {"checkpoints", marks_json(history.checkpoints)},
                     {"recoveries", marks_json(history.recoveries)},
                     {"lines", lines}};
  return json;
}

// As Prometheus's HTTP service discovery reads it.
Json targets_json(const wire::StatusT& status) {
  Json targets = Json::array();
  for (const auto& node : status.nodes) {
    if (node->http_address.empty()) continue;
    targets.push_back(
        {{"targets", Json::array({node->http_address})},
         {"labels", {{"node", node->name}, {"role", cluster::role_name(node->role)}}}});
  }
  return targets;
}

}  // namespace

Json table_json(const wire::TableStatusT& table) {
  const double hit_rate = static_cast<double>(table.hits) / static_cast<double>(table.lookups);
  return {{"name", table.name},
          {"rows", table.rows},
          {"bytes", table.bytes},
          {"spilled_rows", table.spilled_rows},
          {"admissions", table.admissions},
          {"evictions", table.evictions},
          {"hit_rate", table.lookups > 0 ? Json(hit_rate) : Json()}};
}

std::string status_json(const wire::StatusT& status) {
  return dump(job_json(status), 2) + "\n";
}

// With no '<' in the data, no text can end its script.
std::string report_page(const wire::StatusT& status, const History& history, bool is_live) {
  const std::string data = join(split(dump(report_json(status, history, is_live)), '<'), "\\u003c");
  return std::string(kPage).replace(kPage.find(kDataPlace), kDataPlace.size(), data);
}

View job_view(wire::StatusT status, History history) {
  const auto job = std::make_shared<const std::pair<wire::StatusT, History>>(std::move(status),
                                                                             std::move(history));
  const auto find_page = [job](const std::string& path) -> std::optional<net::HttpReply> {
    if (path == "/")
      return {{200, report_page(job->first, job->second, true), "text/html; charset=utf-8"}};
    if (path == "/status.json")
      return {{200, dump(report_json(job->first, job->second, true)), "application/json"}};
    if (path == "/targets") return {{200, dump(targets_json(job->first)), "application/json"}};
    return std::nullopt;
  };
  const std::string& awaited = job->first.waiting_for;
  return {job->first.state + (awaited.empty() ? "" : ", waiting for " + awaited), "",
          [job](MetricsText& metrics) { add_job_metrics(job->first, job->second, metrics); },
          find_page};
}

}  // namespace flotilla::watch
