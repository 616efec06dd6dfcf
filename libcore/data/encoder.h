// From a row's cells to an example. Training, evaluation and prediction all come through here.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/examples.h"
#include "data/recipe.h"
#include "data/values.h"

namespace flotilla::data {

using NamedId = std::function<void(uint64_t id, const std::string& key)>;

// The id that a sparse feature gives to a cell. Unset if that is missing or can be no id.
std::optional<uint64_t> id_of_key(const DataOptions& options, const Feature& feature,
                                  input::Cell key);

// Each call throws BadCell if the row is wrong. encoder.cc has labels and numbers, and ids.cc ids.
class Encoder {
 public:
  explicit Encoder(const Recipe& recipe);

  void append(const input::Row& row, Examples& out);
  // label=1  age=3.6889  city='Oslo'#52f1c0e4b7a9d316
  std::string describe(const input::Row& row);

  // Calls `visit(id, its text)` for the ids of one sparse feature.
  void name_ids(const input::Row& row, const Recipe::Source& source, const NamedId& visit);

  // 0 or 1, for a binary label.
  float label(const input::Row& row, size_t task);
  // Of a holdout.
  double time(const input::Row& row) const;
  // Appends the numbers of a feature as they are before any transform, with NaN for a missing one.
  void measure(const input::Row& row, const Recipe::Source& source, std::vector<double>& out);

 private:
  struct Token {
    uint64_t id = 0;
    float weight = 1;
    uint32_t word = 0;  // Among `words_`, if those are kept.
  };

  Datum value(const input::Row& row, size_t column, const Feature& feature) const {
    return {row[column], column, row.decimal, options_, feature};
  }
  static std::optional<double> number_of(const Datum& value);
  float weight(const input::Row& row) const;
  void write_dense(const input::Row& row, float* out);
  float* write_declared(const input::Row& row, const Recipe::Source& source, float* out);
  void write_tags(const input::Row& row, Examples& out);

  void write_ids(const input::Row& row, Examples& out);
  void write_tokens(const input::Row& row, const Recipe::Source& source, size_t cell,
                    Examples& out);
  void collect(const input::Row& row, const Recipe::Source& source, std::vector<Token>& tokens);
  void collect_words(const input::Row& row, const Recipe::Source& source, bool quotes);
  void take_items(const input::Row& row, const Recipe::Source& source);
  void cross(const input::Row& row, const Recipe::Source& source, std::vector<Token>& tokens);
  std::string describe_ids(const input::Row& row, const Recipe::Source& source);

  const Recipe& recipe_;
  const DataOptions& options_;
  const Feature plain_;
  std::vector<uint8_t> negatives_;  // For each task: a bit for having seen 0, and one for -1.
  std::string room_;
  std::vector<input::Cell> items_;
  std::vector<input::Cell> weights_;
  std::vector<double> numbers_;
  std::vector<Token> tokens_;
  std::vector<Token> part_;
  std::vector<Token> product_;
  bool keeps_words_ = false;
  bool quotes_words_ = false;
  std::vector<std::string> words_;
};

}  // namespace flotilla::data
