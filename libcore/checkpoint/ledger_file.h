// A ledger as it is stored, with all that is needed to deal its batches out again.
#pragma once

#include "checkpoint/pass_record.h"
#include "data/ledger.h"

namespace flotilla::checkpoint {

struct StoredLedger {
  // Both throw as `read_sealed` does.
  static StoredLedger read(const Path& file);
  static StoredLedger from_json(const Json& json);
  void write(const Path& file) const;
  Json to_json() const;
  // The part of the ledger that the order has dealt.
  data::Ledger of_pass() const;

  data::Ledger ledger;
  data::Order order{data::Split(0), {}};
  PassRecord pass;  // With dated data, the order is that of this pass.
};

}  // namespace flotilla::checkpoint
