#include "optim/program.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "config/section.h"
#include "config/yaml.h"

namespace flotilla::optim {
namespace {

// Puts a parameter in the first block whose first one `matches`, or in a new one.
template <class Block, class Matches>
size_t join_block(std::vector<Block>& blocks, size_t parameter, const Matches& matches) {
  auto found =
      std::ranges::find_if(blocks, [&](const Block& each) { return matches(each.parameters[0]); });
  if (found == blocks.end()) found = blocks.emplace(found);
  found->parameters.push_back(parameter);
  return static_cast<size_t>(found - blocks.begin());
}

std::string describe_rate(Optimizer optimizer) {
  if (optimizer.schedule == Schedule()) return fmt::format("{}", optimizer.learning_rate);
  config::Section section;
  optimizer.schedule.declare(section);
  std::string schedule = config::to_line(section.write());
  if (optimizer.schedule.values) return schedule;
  return fmt::format("{} by {}", optimizer.learning_rate, schedule);
}

}  // namespace

Program::Program(const Layout& layout, std::vector<Optimizer> optimizers)
    : layout_(layout),
      optimizers_(std::move(optimizers)),
      slots_of_(layout.parameters.size()),
      updates_(optimizers_.size()) {
  for (size_t p = 0; p < optimizers_.size(); ++p) {
    const Optimizer& own = optimizers_[p];
    const bool is_sparse = layout.parameters[p].sparse;
    const bool has_own_norms = own.clips_own_norm() || own.has_trust() || own.is_row_wise();
    applies_.push_back(join_block(update_blocks_, p, [&](size_t other) {
      return !has_own_norms && optimizers_[other] == own &&
             layout.parameters[other].sparse == is_sparse;
    }));
    if (own.frozen) continue;
    update_blocks_[applies_[p]].rate_block = join_block(rate_blocks_, p, [&](size_t other) {
      return optimizers_[other].learning_rate == own.learning_rate &&
             optimizers_[other].schedule == own.schedule;
    });
    if (own.clips_global_norm() || (own.clips_own_norm() && !is_sparse))
      add_norm(Stage::kGradient, p);
    if (own.has_trust() && !is_sparse) add_norm(Stage::kTrust, p);
  }
}

// A block of trust has a second sum, for the weights.
void Program::add_norm(Stage stage, size_t parameter) {
  std::vector<Block>& blocks = norm_blocks_[static_cast<size_t>(stage)];
  const size_t first = blocks[join_block(blocks, parameter, [&](size_t other) {
                         return stage == Stage::kGradient &&
                                optimizers_[other].clips_global_norm() &&
                                optimizers_[parameter].clips_global_norm();
                       })].parameters[0];
  slots_of_[parameter][static_cast<size_t>(stage)] =
      first == parameter ? slots_ : slot(stage, first);
  if (first == parameter) slots_ += stage == Stage::kTrust ? 2 : 1;
}

bool Program::measures(Stage stage, std::optional<Home> home) const {
  return std::ranges::any_of(norm_blocks_[static_cast<size_t>(stage)], [&](const Block& block) {
    return std::ranges::any_of(
        block.parameters, [&](size_t p) { return !home || layout_.parameters[p].home == home; });
  });
}

void Program::add(Stage stage, size_t parameter, Squares squares, Sums& sums) const {
  sums.add(*slot(stage, parameter), squares.measured);
  if (stage == Stage::kTrust) sums.add(*slot(stage, parameter) + 1, squares.weights);
}

void Program::begin(uint64_t count, uint64_t ticks, double examples, const Position& position) {
  for (Block& block : rate_blocks_) {
    const Optimizer& optimizer = optimizers_[block.parameters[0]];
    block.rate = optimizer.schedule.rate(optimizer.learning_rate, position);
  }
  for (Block& block : update_blocks_) {
    const Optimizer& optimizer = optimizers_[block.parameters[0]];
    if (optimizer.frozen) continue;
    Update update = optimizer.update(count, examples, rate_blocks_[block.rate_block].rate);
    if (layout_.parameters[block.parameters[0]].sparse)
      update.row_clip = static_cast<float>(optimizer.clip_norm.value_or(0));
    if (update.averages) {
      block.windows.seek(optimizer.average, ticks);
      block.windows.fill(update);
    }
    for (const size_t p : block.parameters) updates_[p] = update;
  }
}

void Program::settle(Stage stage, const Sums& totals) {
  for (const Block& block : norm_blocks_[static_cast<size_t>(stage)]) {
    const size_t first = *slot(stage, block.parameters[0]);
    const float norm = totals.norm(first);
    for (const size_t p : block.parameters) {
      const Optimizer& own = optimizers_[p];
      Factors& factors = updates_[p].factors;
      if (stage == Stage::kTrust) {
        factors.trust = trust_of(updates_[p], totals.norm(first + 1), norm);
      } else {
        const double most = *(own.clips_global_norm() ? own.clip_global_norm : own.clip_norm);
        factors.gradient *= clip_factor(static_cast<float>(most), norm);
      }
    }
  }
}

std::string Program::names(const Block& block) const {
  std::vector<std::string> listed;
  listed.reserve(block.parameters.size());
  for (const size_t p : block.parameters) listed.push_back(layout_.parameters[p].name);
  return join_some(listed, 4);
}

std::vector<std::string> Program::describe() const {
  std::vector<std::string> lines;
  const auto add_line = [&](const char* kind, const std::string& text) {
    lines.push_back(fmt::format("{:>3}  {:<6}  {}", lines.size() + 1, kind, text));
  };
  for (const Block& block : rate_blocks_)
    add_line("rate", describe_rate(optimizers_[block.parameters[0]]));
  for (const Block& block : norm_blocks_[0]) add_line("clip", "one norm of " + names(block));
  for (const Block& block : norm_blocks_[1]) add_line("trust", "the norms of " + names(block));
  for (const Block& block : update_blocks_) {
    const Optimizer& optimizer = optimizers_[block.parameters[0]];
    if (optimizer.frozen) continue;
    add_line(
        "update",
        fmt::format("{} at the rate of block {}: {}{}", optimizer.rule_name(), block.rate_block + 1,
                    layout_.parameters[block.parameters[0]].sparse ? "touched rows of " : "",
                    names(block)));
  }
  return lines;
}

}  // namespace flotilla::optim
