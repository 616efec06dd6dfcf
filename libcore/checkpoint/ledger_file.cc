#include "checkpoint/ledger_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace flotilla::checkpoint {
namespace {

constexpr Format kLedgerFormat{"flotilla-ledger", 1};

}  // namespace

StoredLedger StoredLedger::read(const Path& file) {
  StoredLedger stored;
  read_sealed(file, kLedgerFormat, [&](const Json& json) { stored = from_json(json); });
  return stored;
}

void StoredLedger::write(const Path& file) const {
  write_sealed(file, kLedgerFormat, to_json());
}

StoredLedger StoredLedger::from_json(const Json& json) {
  data::Ledger ledger{.updates = json.at("updates"),
                      .stats = json.value("stats", std::vector<uint64_t>())};
  if (json.contains("loss_scale")) {
    const Json& own = json["loss_scale"];
    ledger.loss_scale = {own.at("factor"), own.at("finite_run"), own.at("overflow_run"),
                         own.at("skipped")};
  }
  for (const Json& lane : json.at("lanes")) {
    ledger.lanes.push_back(
        {lane.at("batches"), {lane.at("examples"), lane.at("bad_rows"), lane.at("row_sum")}});
  }
  const uint64_t stream_epochs = json.value("stream_epochs", uint64_t{0});
  const data::Split split(
      stream_epochs > 0 ? data::Order::kEndless : json.at("rows").get<uint64_t>(),
      json.at("holdout"), json.at("seed"));
  const data::Order::Options options{.lanes = ledger.lanes.size(),
                                     .batch_size = json.at("batch_size"),
                                     .shuffle_rows = json.at("shuffle_rows"),
                                     .seed = json.at("seed"),
                                     .least_steps = json.value("local_steps", uint64_t{0}),
                                     .stream_epochs = stream_epochs};
  auto units = json.value("units", std::vector<uint64_t>());
  if (!units.empty() &&
      (units[0] != 0 || !std::ranges::is_sorted(units) || units.back() >= split.whole_rows()))
    throw Damaged("a ledger's units are not among its rows");
  if (options.lanes == 0 || options.batch_size == 0 || split.size() == 0) {
    throw Damaged("a ledger has no lanes or no rows");
  }
  const PassRecord pass =
      json.contains("pass") ? PassRecord::from_json(json["pass"]) : PassRecord();
  if (pass.first_step > std::ranges::min(ledger.positions()))
    throw Damaged("a ledger ends before its pass begins");
  return {std::move(ledger), {split, options, std::move(units)}, pass};
}

data::Ledger StoredLedger::of_pass() const {
  data::Ledger own = ledger;
  for (data::Ledger::Lane& lane : own.lanes) lane.batches -= pass.first_step;
  own.lanes[0].account += {0 - pass.examples, 0 - pass.bad_rows, 0 - pass.row_sum};
  return own;
}

Json StoredLedger::to_json() const {
  Json lanes = Json::array();
  for (const auto& [batches, account] : ledger.lanes) {
    lanes.push_back({{"batches", batches},
                     {"examples", account.examples},
                     {"bad_rows", account.bad_rows},
                     {"row_sum", account.row_sum}});
  }
  Json json{{"rows", order.streams() ? 0 : order.split().whole_rows()},
            {"holdout", order.split().holdout()},
            {"seed", order.options().seed},
            {"batch_size", order.batch_size()},
            {"shuffle_rows", order.options().shuffle_rows},
            {"updates", ledger.updates},
            {"lanes", lanes}};
  if (!ledger.stats.empty()) json["stats"] = ledger.stats;
  if (const optim::LossScale& own = ledger.loss_scale; own.factor > 0) {
    json["loss_scale"] = {{"factor", own.factor},
                          {"finite_run", own.finite_run},
                          {"overflow_run", own.overflow_run},
                          {"skipped", own.skipped}};
  }
  if (!pass.name.empty()) json["pass"] = pass.to_json();
  if (!order.units().empty()) json["units"] = order.units();
  if (order.streams()) json["stream_epochs"] = order.options().stream_epochs;
  if (order.options().least_steps > 0) json["local_steps"] = order.options().least_steps;
  return json;
}

}  // namespace flotilla::checkpoint
