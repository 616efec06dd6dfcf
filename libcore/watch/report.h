// A job's state, in each form in which it is shown.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "watch/history.h"
#include "watch/monitor.h"

namespace flotilla::watch {

nlohmann::ordered_json table_json(const wire::TableStatusT& table);
// For `ms-sched status --json`.
std::string status_json(const wire::StatusT& status);

// One file of HTML that needs no other. If it `is_live`, it keeps asking for more.
std::string report_page(const wire::StatusT& status, const History& history, bool is_live);

// What a leading scheduler serves: the page, its data, its metrics, and where the nodes have
// theirs.
View job_view(wire::StatusT status, History history);

void add_job_metrics(const wire::StatusT& status, const History& history, MetricsText& metrics);

}  // namespace flotilla::watch
