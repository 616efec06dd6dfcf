// Fleet's DistributedStrategy, in the spellings of 2020 or of today.
#include "roles/job/strategy.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "convert/conversion.h"
#include "roles/job/aliases.h"

namespace flotilla::convert {
namespace {

using config::Value;

// The strategy's fields under their 2020 names. Throws InputError if a job would refuse them.
Value read_fields(const Value& fields, roles::Strategy& strategy) {
  Value job = Value::map().set("strategy", fields);
  roles::translate_aliases(job);
  config::Section section;
  strategy.declare(section);
  section.read(job["strategy"]);
  return job["strategy"];
}

// A job's advice, which follows the semicolon, does not apply to what is left out.
void note_left_out(const InputError& error, Conversion& result) {
  const std::string_view text = error.what();
  result.notes.push_back(fmt::format("{}, so it is left out", text.substr(0, text.rfind("; "))));
}

void add_field(const Value& field, Conversion& result) {
  try {
    roles::Strategy strategy;
    config::merge(result.job.entry("strategy"), read_fields(field, strategy));
  } catch (const InputError& error) {
    const Value& value = field.items[0].is_map() ? field.items[0].items[0] : field.items[0];
    if (std::string_view(error.what()).find("unknown key") == std::string_view::npos) {
      note_left_out(error, result);
    } else if (lowercase(value.text) != "false") {
      result.note_rest(Value::map().set("", value));
    }
  }
}

// Paddle ignores the settings of what is switched off, and so may we.
bool is_switched_off(const Value& message, const std::string& group) {
  constexpr std::string_view kSuffix = "_configs";
  if (!group.ends_with(kSuffix) || group == "a_sync_configs") return false;
  const std::string name = group.substr(0, group.size() - kSuffix.size());
  if (!message[name].is_null()) return lowercase(message[name].text) == "false";
  return std::ranges::count(
             split("amp recompute localsgd dgc gradient_merge lars lamb pipeline", ' '), name) > 0;
}

void convert_trainer(Value group, Conversion& result) {
  for (const auto& [old, key] : {std::pair{"dump_fields_path", "dump_fields_path"},
                                 {"dump_fields", "dump_fields"},
                                 {"dump_param", "dump_param"},
                                 {"stat_var_names", "stat_vars"}}) {
    if (Value field = group.take(old); !field.is_null() && (field.is_list() || !field.text.empty()))
      result.job.entry("trainer").set(key, std::move(field));
  }
  if (!result.job["trainer"].is_null())
    result.note(group, "change the variables' names to the model's fields");
  result.note_rest(group);
}

// Paddle's mode is only a label, and its `a_sync` is on by default. A `k_steps` of -1 says that no
// parameter server was asked for.
void convert_mode(Value mode, Conversion& result) {
  Value& fields = result.job.entry("strategy");
  const Value a_sync = fields.take("enable_ps");
  const std::optional<int64_t> steps = parse_integer(fields["async_k_step"].text);
  const std::vector<std::string> names{"collective", "ps", "pipeline", "heter"};
  const int64_t number = parse_integer(mode.text).value_or(0);
  mode.text =
      number >= 1 && number <= 4 ? names[static_cast<size_t>(number - 1)] : lowercase(mode.text);
  if (!mode.is_null()) add_field(Value::map().set("mode", mode), result);
  if (steps ? *steps < 0 : a_sync.is_null()) return;
  if (mode.text == "collective")
    result.note(mode, "other fields ask for a parameter server, so the job has mode: ps");
  fields.set("mode", Value::string("ps"));
}

// Drops the fields that Paddle would ignore and a job refuses, one at a time as it names them.
void drop_conflicts(Conversion& result) {
  for (Value& fields = result.job.entry("strategy");;) {
    try {
      roles::Strategy strategy;
      read_fields(fields, strategy);
      strategy.resolve(result.job);
      strategy.allreduce.check(fields, strategy.has_dense_on_workers());
      return;
    } catch (const InputError& error) {
      const auto named = std::ranges::find_if(fields.items, [&](const Value& field) {
        return std::string_view(error.what())
            .starts_with(fmt::format("{}: {}: ", field.place, field.key));
      });
      if (named == fields.items.end()) throw;
      note_left_out(error, result);
      fields.take(std::string(fields.names[static_cast<size_t>(named - fields.items.begin())]));
    }
  }
}

}  // namespace

Conversion from_strategy(const Value& message) {
  Conversion result;
  result.job.set("strategy", Value::map());
  for (const std::string& name : message.names) {
    const Value& field = message[name];
    if (name == "mode" || name == "trainer_desc_configs" || is_switched_off(message, name))
      continue;
    if (field.is_list() && !field.items.empty() && field.items[0].is_map()) {
      result.note_rest(Value::map().set(name, field));
    } else if (!field.is_map()) {
      add_field(Value::map().set(name, field), result);
    }
    for (const std::string& key : field.names) {
      Value group{.place = field.place, .key = field.key};
      add_field(Value::map().set(name, group.set(key, field[key])), result);
    }
  }
  convert_mode(message["mode"], result);
  if (const Value names = result.job.entry("strategy").take("recompute_checkpoints");
      !names.is_null())
    result.note(names, "these are Paddle's variables, so they are left out and Flotilla chooses");
  drop_conflicts(result);
  convert_trainer(message["trainer_desc_configs"], result);
  return result;
}

}  // namespace flotilla::convert
