#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "cluster/membership.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/commands.h"
#include "roles/progress.h"

namespace flotilla::roles {
namespace {

constexpr double kPatienceSeconds = 3;

// The first answer that is not a heartbeat.
cluster::Message ask(const cluster::Variables& variables, cluster::Message question) {
  const net::Address address = variables.scheduler();
  net::Mailbox mailbox(cluster::kMaxControlBytes, 0);
  net::Network network(variables.token());
  try {
    const net::ConnectionId connection = network.connect(address, mailbox, kPatienceSeconds);
    const wire::Body expected =
        question.AsDrain() != nullptr ? wire::Body::Stop : wire::Body::Status;
    network.send(connection, cluster::encode(std::move(question)));
    while (true) {
      const auto letter = mailbox.letters().pop_within(kPatienceSeconds);
      if (!letter) throw Error("it does not answer");
      if (letter->closed) throw Error("{}", *letter->closed);
      cluster::Message answer = cluster::decode(letter->header->span());
      if (answer.type == expected) return answer;
      if (answer.AsEcho() == nullptr) throw Error("its answer is of the wrong kind");
    }
  } catch (const InputError& error) {
    throw InputError("cannot ask the scheduler at {}: {}", address.text(), error.what());
  } catch (const Error& error) {
    throw Error("cannot ask the scheduler at {}: {}; is the job running?", address.text(),
                error.what());
  }
}

std::string as_json_text(const wire::StatusT& status) {
  using Json = nlohmann::ordered_json;
  Json nodes = Json::array();
  for (const auto& node : status.nodes) {
    Json lanes = Json::array();
    for (uint32_t lane = node->first_lane; lane < node->end_lane; ++lane) lanes.push_back(lane);
    nodes.push_back({{"name", node->name},
                     {"role", cluster::role_name(node->role)},
                     {"state", node->state},
                     {"host", node->host},
                     {"pid", node->pid},
                     {"address", node->address},
                     {"lanes", lanes},
                     {"shards", node->shards},
                     {"threads", node->threads},
                     {"device", node->device},
                     {"examples", node->examples},
                     {"table_rows", node->table_rows},
                     {"silent_seconds", node->silent_seconds}});
  }
  const Json json{{"state", status.state},
                  {"waiting_for", status.waiting_for},
                  {"step", status.step},
                  {"steps", status.steps},
                  {"examples", status.examples},
                  {"loss", status.loss},
                  {"examples_per_second", status.examples_per_second},
                  {"seconds_left", status.seconds_left},
                  {"recoveries", status.recoveries},
                  {"checkpoint", status.checkpoint},
                  {"copying", status.is_copying},
                  {"nodes", nodes}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string describe_work(const wire::NodeStatusT& node) {
  if (node.threads == 0) return "";
  if (node.role == wire::Role::Server) {
    return fmt::format("{} and {} at {}", counted(node.shards, "shard"),
                       counted(node.table_rows, "table row"), node.address);
  }
  return fmt::format("{} on {}, {}", counted(node.end_lane - node.first_lane, "lane"), node.device,
                     counted(node.examples, "example"));
}

std::string as_table(const wire::StatusT& status) {
  std::string text = status.state;
  if (!status.waiting_for.empty()) text += ": waiting for " + status.waiting_for;
  if (status.steps > 0) text += ": " + progress_line(status);
  if (status.is_copying) text += "; shards are being copied";
  if (!status.checkpoint.empty()) text += "; last checkpoint " + status.checkpoint;
  text = printable(text) + "\n";

  std::vector<std::vector<std::string>> rows{{"NODE", "STATE", "HOST", "PID", "HEARD", "WORK"}};
  for (const auto& node : status.nodes) {
    rows.push_back({node->name, node->state, node->host, std::to_string(node->pid),
                    fmt::format("{:.1f} s ago", node->silent_seconds), describe_work(*node)});
  }
  std::vector<size_t> widths(rows[0].size());
  for (auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += fmt::format("{}\n", trim(line));
  }
  return text;
}

}  // namespace

void status(const cluster::Variables& variables, bool as_json) {
  const cluster::Message answer = ask(variables, cluster::message(wire::StatusRequestT()));
  print(as_json ? as_json_text(*answer.AsStatus()) : as_table(*answer.AsStatus()));
}

Verdict drain(const cluster::Variables& variables, const std::string& node) {
  if (node.empty()) throw InputError("name the node to drain, as `ms-sched status` lists it");
  const cluster::Message answer = ask(variables, cluster::message(wire::DrainT{.name = node}));
  const wire::StopT& stop = *answer.AsStop();
  return {stop.outcome, stop.message.empty() ? "the job is finished" : stop.message};
}

}  // namespace flotilla::roles
