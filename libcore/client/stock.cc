#include "client/stock.h"

#include <algorithm>

namespace flotilla::client {

void Stock::replace(const Desk::Held& call, const std::vector<Want>& wants) {
  const std::lock_guard lock(mutex_);
  entries_.clear();
  size_t first_id = 0;
  for (const Want& each : wants) {
    entries_.push_back({each.parameter, each.ids.size(), {call, first_id}});
    first_id += each.ids.size();
  }
}

Source Stock::take(const Read& read, bool creates) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& each) {
    const Call& call = *each.source.call;
    return each.parameter == read.parameter && (call.creates == creates || read.ids.empty()) &&
           std::ranges::equal(std::span(call.ids).subspan(each.source.first_id, each.ids),
                              read.ids);
  });
  if (found == entries_.end()) return {};
  Source source = std::move(found->source);
  entries_.erase(found);
  return source;
}

}  // namespace flotilla::client
