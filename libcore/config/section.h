// An option is declared once, by tying its name and help to a variable that holds its default.
// That declaration reads it, checks it, writes it back and documents it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/codec.h"
#include "config/value.h"

namespace flotilla::config {

class Section;

// Which options `Section::write` includes.
enum class Scope {
  kAll,
  kCluster,  // Those on which all nodes must agree.
  kModel,    // Those that affect the trained model.
};

class Option {
 public:
  // Both ends are allowed. It applies to each number of a list.
  Option& range(double least, double most);
  // Nodes may differ in it.
  Option& per_host();
  // It does not affect the trained model.
  Option& keeps_model();
  // Its variable's first value is no default, so the reference shows none.
  Option& no_default();
  // It is refused, and not written, unless `applies` once the whole section has been read.
  Option& only_with(std::string condition, std::function<bool()> applies);

 private:
  friend class Section;
  void read(const Value& value) const;
  size_t choose(const Value& value) const;
  std::string describe_values() const;

  std::string name_;
  std::string help_;
  std::string type_;
  std::function<void(const Value&)> decode_;
  std::function<Value()> encode_;
  std::shared_ptr<Section> section_;
  std::vector<std::string> choices_;
  std::optional<std::pair<double, double>> range_;
  std::string condition_;
  std::function<bool()> applies_;
  bool per_host_ = false;
  bool keeps_model_ = false;
  bool has_default_ = true;
};

// The options of one YAML map. The variables must outlive it.
class Section {
 public:
  Section() = default;
  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;

  template <class T>
  Option& add(std::string name, T& variable, std::string help) {
    Option& option = append(std::move(name), std::move(help));
    option.type_ = kTypeName<T>;
    option.decode_ = [&variable](const Value& value) { decode(value, variable); };
    option.encode_ = [&variable] { return encode(variable); };
    return option;
  }

  // `words` name the enum's values in order. Any letter case is accepted.
  template <class Enum>
  Option& choice(std::string name, Enum& variable, const std::vector<std::string>& words,
                 std::string help) {
    Option& option = append(std::move(name), std::move(help));
    option.choices_ = words;
    option.decode_ = [&variable, &option](const Value& value) {
      variable = static_cast<Enum>(option.choose(value));
    };
    option.encode_ = [&variable, &option] {
      return Value::string(option.choices_[static_cast<size_t>(variable)]);
    };
    return option;
  }

  // A map inside this one. If `shorthand` names one of its options, a lone value sets that.
  Section& section(std::string name, std::string help, std::string shorthand = "");

  // Spells out the shorthands in `map`, so that merging it with another loses nothing.
  void expand(Value& map) const;
  // Sets the variables from `map`. Unknown keys and bad values throw InputError.
  void read(const Value& map) const;
  Value write(Scope scope = Scope::kAll) const;

  // Markdown tables of the options, with the variables' present values as the defaults.
  std::string reference(const std::string& prefix = "") const;

 private:
  Option& append(std::string name, std::string help);
  [[noreturn]] void refuse_unknown(const std::string& name, const Value& value) const;

  std::string shorthand_;
  std::deque<Option> options_;  // A deque, because options refer to themselves.
};

// All keys of a struct that has a `declare`, with its values.
template <class Options>
Value written(Options options) {
  Section section;
  options.declare(section);
  return section.write();
}

}  // namespace flotilla::config
