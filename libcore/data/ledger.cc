#include "data/ledger.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"

namespace flotilla::data {
namespace {

constexpr uint64_t kRowSumMask = (uint64_t{1} << Account::kRowSumBits) - 1;
constexpr size_t kLaneWords = 4;
constexpr size_t kFirstWords = 6;

// Calls `visit(row)` for the rows in a lane's first `batches` of an epoch.
template <class Visit>
void for_dealt_rows(const Order& order, uint64_t epoch, uint64_t lane, uint64_t batches,
                    const Visit& visit) {
  std::vector<uint64_t> rows;
  std::vector<uint32_t> sequence;
  for (uint64_t first = 0; first < batches; first += order.steps_per_window()) {
    order.deal(epoch, first / order.steps_per_window(), lane, rows, sequence);
    const uint64_t count = std::min<uint64_t>(rows.size(), (batches - first) * order.batch_size());
    for (uint64_t i = 0; i < count; ++i) visit(rows[sequence[i]]);
  }
}

}  // namespace

void Account::add_row(uint64_t epoch, uint64_t row) {
  row_sum = (row_sum + draw(epoch, row)) & kRowSumMask;
}

Account& Account::operator+=(const Account& other) {
  examples += other.examples;
  bad_rows += other.bad_rows;
  row_sum = (row_sum + other.row_sum) & kRowSumMask;
  return *this;
}

void add_words(std::span<const uint64_t> words, std::vector<uint64_t>& sums) {
  if (sums.size() < words.size()) sums.resize(words.size());
  for (size_t i = 0; i < words.size(); ++i) sums[i] += words[i];
}

Ledger Ledger::unpack(std::span<const uint64_t> words) {
  if (words.size() < kFirstWords || words[1] > words.size() - kFirstWords) return {};
  Ledger ledger{.updates = words[0],
                .loss_scale = {std::bit_cast<double>(words[2]), words[3], words[4], words[5]}};
  add_words(words.subspan(kFirstWords, words[1]), ledger.stats);
  for (size_t at = kFirstWords + words[1]; at + kLaneWords <= words.size(); at += kLaneWords) {
    ledger.lanes.push_back({words[at], {words[at + 1], words[at + 2], words[at + 3]}});
  }
  return ledger;
}

std::vector<uint64_t> Ledger::pack() const {
  const auto& [factor, finite_run, overflow_run, skipped] = loss_scale;
  std::vector<uint64_t> words{updates,    stats.size(), std::bit_cast<uint64_t>(factor),
                              finite_run, overflow_run, skipped};
  for (const uint64_t sum : stats) words.push_back(sum);
  for (const auto& [count, account] : lanes) {
    words.insert(words.end(), {count, account.examples, account.bad_rows, account.row_sum});
  }
  return words;
}

uint64_t Ledger::batches() const {
  uint64_t sum = 0;
  for (const Lane& lane : lanes) sum += lane.batches;
  return sum;
}

std::vector<uint64_t> Ledger::positions() const {
  std::vector<uint64_t> result(lanes.size());
  std::ranges::transform(lanes, result.begin(), &Lane::batches);
  return result;
}

Account Ledger::total() const {
  Account sum;
  for (const Lane& lane : lanes) sum += lane.account;
  return sum;
}

bool Ledger::agrees_with(const Ledger& other) const {
  return total() == other.total() && positions() == other.positions();
}

Coverage audit(const Ledger& ledger, const Order& order) {
  const uint64_t steps = order.steps_per_epoch();
  const std::vector<uint64_t> positions = ledger.positions();
  const auto [least, most] = std::ranges::minmax(positions);
  Coverage coverage{least / steps};
  Account dealt;
  std::vector<bool> seen;
  for (uint64_t epoch = 0; epoch * steps < most; ++epoch) {
    seen.assign(order.split().whole_rows(), false);
    uint64_t count = 0;
    for (uint64_t lane = 0; lane < positions.size(); ++lane) {
      const uint64_t batches = std::clamp(positions[lane], epoch * steps, (epoch + 1) * steps);
      for_dealt_rows(order, epoch, lane, batches - epoch * steps, [&](uint64_t row) {
        if (seen[row]) throw InputError("epoch {} holds row {} twice", epoch + 1, row + 1);
        seen[row] = true;
        dealt.add_row(epoch, row);
        ++count;
      });
    }
    dealt.examples += count;
    if (epoch >= coverage.whole_epochs) {
      coverage.further_rows += count;
    } else if (count != order.rows()) {
      throw InputError("epoch {} holds {} of the {} rows", epoch + 1, count, order.rows());
    }
  }
  const Account applied = ledger.total();
  const bool counts_agree =
      most % steps == 0 && least == most
          ? applied.examples + applied.bad_rows * (most / steps) == dealt.examples
          : applied.examples <= dealt.examples;
  if (applied.row_sum != dealt.row_sum || !counts_agree) {
    throw InputError("the rows that were applied are not those of its batches");
  }
  return coverage;
}

}  // namespace flotilla::data
