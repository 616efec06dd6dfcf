// What a halted cluster still has of its training.
#pragma once

#include "cluster/membership.h"

namespace flotilla::cluster {

// A point from which training can go on with nothing loaded from disk.
struct Standing {
  data::Ledger ledger;             // Of each lane, what every holder has or is about to have.
  std::vector<uint64_t> furthest;  // And how many batches any has.
  std::vector<Member*> hosts;      // Those whose shards count.
  std::vector<Member*> replicas;
  std::vector<Member*> behind;    // Those of the replicas whose last step is only staged.
  std::vector<uint32_t> staging;  // Where those hold the stages of a pipeline.
  bool is_settled = true;         // Every holder has just the ledger's batches, and none is staged.
};

struct SurveyOptions {
  uint64_t since = 0;  // A holding of an earlier formation is out of date.
  bool synchronous = true;
  bool needs_shards = true;
  bool needs_replica = false;
  bool counts_all_replicas = false;  // Those of spares and of workers that are leaving too.
  bool needs_lanes = false;          // Whether each lane has state that only its worker holds.
};

// Unset if some state has no holder. A synchronous step that any holder has applied is applied by
// all, since all have staged it by then. Any other is dropped.
std::optional<Standing> survey(std::list<Member>& members, const SurveyOptions& options);

}  // namespace flotilla::cluster
