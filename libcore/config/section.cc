#include "config/section.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::config {

Option& Option::range(double least, double most) {
  range_ = {least, most};
  return *this;
}

Option& Option::per_host() {
  per_host_ = true;
  return *this;
}

Option& Option::keeps_model() {
  keeps_model_ = true;
  return *this;
}

Option& Option::no_default() {
  has_default_ = false;
  return *this;
}

Option& Option::only_with(std::string condition, std::function<bool()> applies) {
  condition_ = std::move(condition);
  applies_ = std::move(applies);
  return *this;
}

size_t Option::choose(const Value& value) const {
  std::string word;
  decode(value, word);
  word = lowercase(trim(word));
  const auto found = std::find(choices_.begin(), choices_.end(), word);
  if (found != choices_.end()) return static_cast<size_t>(found - choices_.begin());
  value.fail(fmt::format("unknown value {}{}", quote(value.text), suggest(word, choices_)));
}

void Option::read(const Value& value) const {
  if (section_) return section_->read(value);
  decode_(value);
  if (!range_) return;
  const Value after = encode_();
  for (const Value& item : after.is_list() ? after.items : std::vector{after}) {
    const double number = parse_number(item.text).value_or(range_->first);
    if (number < range_->first || number > range_->second) {
      value.fail(fmt::format("{} is out of range; give a value from {} to {}", item.text,
                             range_->first, range_->second));
    }
  }
}

std::string Option::describe_values() const {
  if (!choices_.empty()) return fmt::format("`{}`", join(choices_, "`, `"));
  if (range_) return fmt::format("{}, {} to {}", type_, range_->first, range_->second);
  return type_;
}

Option& Section::append(std::string name, std::string help) {
  Option& option = options_.emplace_back();
  option.name_ = std::move(name);
  option.help_ = std::move(help);
  return option;
}

Section& Section::section(std::string name, std::string help, std::string shorthand) {
  Option& option = append(std::move(name), std::move(help));
  option.section_ = std::make_shared<Section>();
  option.section_->shorthand_ = std::move(shorthand);
  return *option.section_;
}

void Section::refuse_unknown(const std::string& name, const Value& value) const {
  std::vector<std::string> known;
  for (const Option& option : options_) {
    known.push_back(option.name_);
    if (!option.section_) continue;
    for (const Option& inner : option.section_->options_) {
      if (inner.name_ == name) {
        value.fail(fmt::format("unknown key here; indent it under '{}'", option.name_));
      }
    }
  }
  const bool means_rate = name == "lr" && std::ranges::count(known, "learning_rate") > 0;
  value.fail("unknown key" + suggest(means_rate ? "learning_rate" : name, known));
}

void Section::expand(Value& map) const {
  if (map.is_scalar() && !shorthand_.empty()) {
    map = Value{.place = map.place, .key = map.key}.set(shorthand_, map);
  }
  for (const Option& option : options_) {
    if (option.section_ && !map[option.name_].is_null()) {
      option.section_->expand(map.entry(option.name_));
    }
  }
}

void Section::read(const Value& map) const {
  if (map.is_null()) return;
  if (map.is_scalar() && !shorthand_.empty()) return read(Value::map().set(shorthand_, map));
  if (!map.is_map()) {
    map.fail(fmt::format("expected keys such as '{}: ...', not {}", options_.front().name_,
                         quote(to_line(map))));
  }
  for (const std::string& name : map.names) {
    const auto is_named = [&](const Option& option) { return option.name_ == name; };
    if (std::none_of(options_.begin(), options_.end(), is_named)) refuse_unknown(name, map[name]);
  }
  for (const Option& option : options_) {
    if (!map[option.name_].is_null()) option.read(map[option.name_]);
  }
  for (const Option& option : options_) {
    if (map[option.name_].is_null() || !option.applies_ || option.applies_()) continue;
    const Option& first = options_.front();
    const bool has_type = first.name_ == "type" && option.condition_.starts_with("type");
    if (option.condition_.starts_with("no "))
      map[option.name_].fail(
          fmt::format("this has an effect only with {}; remove one of the two", option.condition_));
    map[option.name_].fail(
        fmt::format("this has an effect only with {}{}; remove it, or set that", option.condition_,
                    has_type ? ", and the type here is " + first.encode_().text : ""));
  }
}

Value Section::write(Scope scope) const {
  Value map = Value::map();
  for (const Option& option : options_) {
    if (scope == Scope::kCluster && option.per_host_) continue;
    if (scope == Scope::kModel && option.keeps_model_) continue;
    if (option.applies_ && !option.applies_()) continue;
    Value value = option.section_ ? option.section_->write(scope) : option.encode_();
    if (!value.is_null() && !(value.is_map() && value.items.empty())) {
      map.set(option.name_, std::move(value));
    }
  }
  return map;
}

std::string Section::reference(const std::string& prefix) const {
  std::string rows;
  std::string inner;
  for (const Option& option : options_) {
    const std::string key = prefix + option.name_;
    if (option.section_) {
      inner += fmt::format("\n{} `{}`\n\n{}\n{}", prefix.empty() ? "##" : "###", key, option.help_,
                           option.section_->reference(key + "."));
      continue;
    }
    const Value standard = option.encode_();
    const bool has_default = option.has_default_ && !standard.is_null() &&
                             !(standard.is_list() && standard.items.empty());
    std::string help = option.help_;
    if (option.applies_) help += fmt::format(" Only with {}.", option.condition_);
    if (option.per_host_) help += " May differ between hosts.";
    rows += fmt::format("| `{}` | {} | {} | {} |\n", option.name_, option.describe_values(),
                        has_default ? "`" + to_line(standard) + "`" : "", help);
  }
  if (!rows.empty()) rows = "\n| Key | Values | Default | Meaning |\n|---|---|---|---|\n" + rows;
  return rows + inner;
}

}  // namespace flotilla::config
