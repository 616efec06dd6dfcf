#include "roles/scheduler/table_status.h"

#include <algorithm>

#include "base/text.h"

namespace flotilla::roles {

std::vector<wire::TableStatusT> sum_tables(const Job& job, const cluster::Membership& members) {
  std::vector<wire::TableStatusT> sums;
  for (const cluster::Member& member : members.all()) {
    if (member.tables.size() != job.layout.tables.size()) continue;
    sums.resize(member.tables.size());
    for (size_t t = 0; t < sums.size(); ++t) {
      using Status = wire::TableStatusT;
      sums[t].name = job.layout.tables[t].name;
      for (const auto field :
           {&Status::rows, &Status::bytes, &Status::spilled_rows, &Status::admissions,
            &Status::evictions, &Status::lookups, &Status::hits})
        sums[t].*field += member.tables[t].*field;
    }
  }
  return sums;
}

std::string describe_shortage(const Job& job, const cluster::Member& member,
                              const std::string& spill_trouble) {
  if (spill_trouble.empty() && !member.load.is_memory_short) return "";
  const std::string what =
      spill_trouble.empty()
          ? fmt::format("{} has nearly reached {}, {}", member.describe(),
                        member.load.has_own_limit ? "cluster.memory_limit"
                                                  : "the memory limit of its control group",
                        bytes_text(static_cast<double>(member.load.memory_limit)))
          : fmt::format("the disk of cluster.spill_dir on {} is full, as {}", member.describe(),
                        spill_trouble);
  if (member.ready.spills && spill_trouble.empty())
    return what +
           ", though it spills its rows, so the rest of it needs more; raise that, or add pservers";
  if (member.tables.empty() || member.tables.size() != job.layout.tables.size())
    return what + "; raise that, or add pservers";
  const auto size_of = [&](const wire::TableStatusT& each) {
    return each.rows * job.layout.tables[static_cast<size_t>(&each - member.tables.data())].width;
  };
  const auto largest = std::ranges::max_element(member.tables, {}, size_of);
  const std::string& name =
      job.layout.tables[static_cast<size_t>(largest - member.tables.begin())].name;
  return fmt::format(
      "{}; the table {} has grown most, to {} there; {}, add pservers, or bound such a table with "
      "max_rows, max_age or admit_after under `tables`",
      what, quote(name), counted(largest->rows, "row"),
      !spill_trouble.empty() ? "free some of that disk or name a larger one"
                             : "set cluster.spill_dir, raise that limit");
}

}  // namespace flotilla::roles
