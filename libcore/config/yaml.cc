#include "config/yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::config {
namespace {

// Aliases can make a small file stand for a huge tree, or for an endless one.
constexpr size_t kMaxValues = 200'000;
constexpr size_t kMaxDepth = 32;

struct Converter {
  Value convert(const YAML::Node& node, const std::string& key, int line, size_t depth) {
    Value value{.place = place(line), .key = key, .folder = folder};
    if (++values > kMaxValues || depth > kMaxDepth) {
      throw InputError("{}: more than {} values or {} levels; check the file's aliases", source,
                       with_commas(kMaxValues), kMaxDepth);
    }
    if (node.IsScalar()) {
      value.kind = Value::Kind::kScalar;
      value.text = node.Scalar();
      value.is_text = node.Tag() == "!";
      if (!is_utf8(value.text)) value.fail("this is not UTF-8; save the file as UTF-8");
    } else if (node.IsSequence()) {
      value.kind = Value::Kind::kList;
      for (const YAML::Node& item : node) {
        const std::string inner = fmt::format("{}[{}]", key, value.items.size());
        value.items.push_back(convert(item, inner, item.Mark().line, depth + 1));
      }
    } else if (node.IsMap()) {
      value.kind = Value::Kind::kMap;
      add_entries(node, value, depth);
    }
    return value;
  }

  void add_entries(const YAML::Node& node, Value& map, size_t depth) {
    std::vector<Value> merged;
    for (const auto& entry : node) {
      const std::string name = entry.first.Scalar();
      const std::string key = map.key.empty() || name == "<<" ? map.key : map.key + ".";
      Value item = convert(entry.second, name == "<<" ? key : key + name, entry.first.Mark().line,
                           depth + 1);
      if (name == "<<" && item.is_map()) {
        merged.push_back(std::move(item));
      } else if (std::find(map.names.begin(), map.names.end(), name) != map.names.end()) {
        item.fail(fmt::format("this key is repeated, first at {}; keep one", map[name].place));
      } else {
        map.set(name, std::move(item));
      }
    }
    for (const Value& other : merged) {
      for (const std::string& name : other.names) {
        if (map[name].is_null()) map.set(name, other[name]);
      }
    }
  }

  Value parse(const std::string& text, const std::string& key) {
    try {
      std::vector<YAML::Node> documents = YAML::LoadAll(text);
      std::erase_if(documents, [](const YAML::Node& node) { return node.IsNull(); });
      if (documents.size() > 1) {
        throw InputError("{}: a second YAML document starts here; give it a file of its own",
                         place(documents[1].Mark().line));
      }
      return convert(documents.empty() ? YAML::Node() : documents[0], key, 0, 0);
    } catch (const YAML::Exception& error) {
      const char* advice = "check the indentation, brackets and quotes";
      if (text.find("\n\t") != std::string::npos) advice = "indent with spaces, not tabs";
      if (text.find("\xC2\xA0") != std::string::npos)
        advice = "the file has a no-break space, which YAML takes for a letter; retype it";
      if (text.find("```") != std::string::npos) advice = "remove the ``` lines of Markdown";
      throw InputError("{}: this is not valid YAML ({}); {}", place(error.mark.line), error.msg,
                       advice);
    }
  }

  std::string place(int line) const {
    return numbered ? fmt::format("{}:{}", source, line + 1) : source;
  }

  std::string source;
  std::string folder;
  bool numbered = true;
  size_t values = 0;
};

// Whether any YAML reader takes `text`, written without quotes, as that text.
bool is_safe_word(const std::string& text) {
  const auto is_letter = [](char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; };
  const auto is_safe = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_' || c == '.' || c == '/' || c == '-';
  };
  const std::vector<std::string> reserved = split("true false yes no on off y n null", ' ');
  return !text.empty() && (is_letter(text[0]) || text[0] == '/') &&
         std::all_of(text.begin(), text.end(), is_safe) &&
         std::find(reserved.begin(), reserved.end(), lowercase(text)) == reserved.end();
}

void emit(YAML::Emitter& out, const Value& value, bool on_one_line) {
  if (value.is_null()) {
    out << YAML::Null;
  } else if (value.is_scalar()) {
    if (value.is_text && !is_safe_word(value.text)) out << YAML::DoubleQuoted;
    out << value.text;
  } else if (value.is_list()) {
    const bool has_maps = !value.items.empty() && value.items[0].is_map();
    out << (has_maps && !on_one_line ? YAML::Block : YAML::Flow) << YAML::BeginSeq;
    for (const Value& item : value.items) emit(out, item, true);
    out << YAML::EndSeq;
  } else {
    out << (on_one_line || value.items.empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (size_t i = 0; i < value.items.size(); ++i) {
      out << YAML::Key << value.names[i] << YAML::Value;
      emit(out, value.items[i], on_one_line);
    }
    out << YAML::EndMap;
  }
}

}  // namespace

Value load_yaml(const Path& file) {
  std::string text = read_file(file, kMaxFileBytes);
  // YAML lets lines end in CR alone, and yaml-cpp does not.
  if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
  return parse_yaml(text, file, std::filesystem::absolute(file).parent_path());
}

Value parse_yaml(const std::string& text, const std::string& source, const Path& folder) {
  return Converter{source, folder}.parse(text, "");
}

Value parse_assignment(std::string_view assignment) {
  const size_t equals = assignment.find('=');
  const std::string key(trim(assignment.substr(0, equals)));
  if (equals == std::string_view::npos || key.empty()) {
    throw InputError("--set {}: write it as key.path=value, such as trainer.epochs=2",
                     quote(assignment));
  }
  Converter converter{"--set", std::filesystem::current_path(), false};
  const std::string text(trim(assignment.substr(equals + 1)));
  // *.csv would be read as an alias and %Y as a directive, which a lone value cannot have.
  Value value =
      converter.parse(text.find_first_of("*%") == 0 ? to_line(Value::string(text)) : text, key);
  std::vector<std::string> path = split(key, '.');
  while (!path.empty()) {
    const std::string name = std::move(path.back());
    path.pop_back();
    Value outer{.place = converter.source, .key = join(path, "."), .folder = converter.folder};
    outer.set(name, std::move(value));
    value = std::move(outer);
  }
  return value;
}

std::string to_yaml(const Value& value) {
  YAML::Emitter out;
  emit(out, value, false);
  return std::string(out.c_str()) + "\n";
}

std::string to_line(const Value& value) {
  YAML::Emitter out;
  emit(out, value, true);
  return out.c_str();
}

}  // namespace flotilla::config
