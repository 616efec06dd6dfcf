// How the weights of one model go into another, whose columns may be others.
#pragma once

#include <string>
#include <vector>

#include "roles/job/job.h"
#include "table/piece.h"

namespace flotilla::roles {

// Parameters are matched by name, and tables by column. Both jobs must outlive it.
class Transplant {
 public:
  // Throws InputError if nothing matches, or a shape has changed that was not named for a reset.
  Transplant(const Job& job, const Job& old, bool wants_state);

  // What is loaded, rearranged, new and dropped, a line for each.
  std::vector<std::string> describe() const;
  bool takes_state() const;
  bool loads(size_t parameter) const { return matches_[parameter].old.has_value(); }
  // The sparse parameters of added columns, whose rows start at zero.
  const std::vector<uint64_t>& zeroed() const { return zeroed_; }

  // Before the first piece: it takes away the effect of added columns.
  void prepare(table::Store& store) const;
  // A piece of the old model's, with or without its state. It counts only for `shards` of rows.
  void take(const table::Piece& piece, const table::ShardSet& shards, table::Store& store) const;

 private:
  static constexpr size_t kGone = SIZE_MAX;

  // Of one of the job's parameters.
  struct Match {
    std::optional<size_t> old;
    bool has_state = false;
    bool is_reset = false;
    // A dense one as a matrix: where each old row and column goes. Empty if all stay.
    std::vector<size_t> rows;
    std::vector<size_t> columns;
    std::vector<size_t> silenced;  // Its columns that start at zero.
  };

  void check_resets() const;
  void match_tables();
  void match_sparse(size_t parameter);
  void match_dense();
  void match_states();
  void take_block(const table::Piece& piece, table::Store& store) const;
  void take_rows(const table::Piece& piece, const table::ShardSet& shards, size_t table,
                 table::Store& store) const;

  const Job& job_;
  const Job& old_;
  std::vector<std::optional<size_t>> old_tables_;  // For each of the job's.
  std::vector<Match> matches_;
  std::vector<uint64_t> zeroed_;
};

// Whether `trainer.init_reset` names a column, a table or a parameter.
bool is_named_for_reset(const Job& job, const std::string& name);

}  // namespace flotilla::roles
