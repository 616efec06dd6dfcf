#include "exports/export.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/published.h"
#include "checkpoint/sealed_json.h"
#include "exports/features.h"

namespace flotilla::exports {
namespace {

namespace fs = std::filesystem;
using checkpoint::Json;

constexpr const char* kExportFormat = "flotilla-export";
constexpr int kExportVersion = 1;
constexpr const char* kExportManifest = "export.json";

Precision read_precision(const std::string& word) {
  const std::vector<std::string> words{"fp32", "fp16", "int8"};
  if (const auto found = input::find_name(words, word)) return static_cast<Precision>(*found);
  throw InputError("--precision: unknown value {}{}", quote(word), suggest(word, words));
}

// A pass or a digest among the run's published models, or else a folder.
Path find_version(const std::string& version, const checkpoint::ModelManifest& model) {
  const Path above = weakly_canonical(model.folder / "..");
  std::vector<Path> published = checkpoint::list_published(above);
  if (published.empty()) published = checkpoint::list_published(above / "published");
  for (const Path& each : published) {
    if (each.filename() == version) return each;
  }
  if (std::error_code ignored; fs::is_directory(version, ignored)) return version;
  for (const Path& each : published) {
    if (exists(each / checkpoint::kModelManifest) &&
        checkpoint::ModelManifest::read(each).digest == version)
      return each;
  }
  throw InputError(
      "--since: {} is neither a model's folder nor a published version{}; name one, or leave the "
      "flag out to export all",
      quote(version),
      published.empty()
          ? ""
          : fmt::format(", of which {} to {} are left", published.front().filename().string(),
                        published.back().filename().string()));
}

Json identity_of(const checkpoint::ModelManifest& model) {
  return {{"version", model.version()}, {"digest", model.digest}};
}

// The files of an export, which go again unless it is finished.
class Output {
 public:
  explicit Output(Path folder) : folder_(std::move(folder)), was_there_(exists(folder_)) {
    if (was_there_ && (!is_directory(folder_) || !fs::is_empty(folder_)))
      throw InputError("{} is there already; name a new or an empty folder", folder_.string());
    make_folder(folder_);
  }
  Output(const Output&) = delete;
  ~Output() {
    std::error_code ignored;
    for (const Path& each : unfinished_) fs::remove(each, ignored);
    if (!was_there_) fs::remove(folder_, ignored);  // Only if it is empty.
  }

  template <class Write>
  void add(const char* name, const Write& write) {
    const checkpoint::FileSum sum = write(unfinished_.emplace_back(folder_ / name));
    files_.push_back({{"name", name}, {"bytes", sum.bytes}, {"xxh3", sum.checksum}});
  }
  void add_text(const char* name, const std::string& contents) {
    add(name, [&](const Path& file) {
      write_file_atomically(file, contents);
      Checksum checksum;
      checksum.add(std::as_bytes(std::span(contents)));
      return checkpoint::FileSum{contents.size(), checksum.hex()};
    });
  }
  void finish(Json manifest) {
    manifest["files"] = files_;
    write_file_atomically(folder_ / kExportManifest, manifest.dump(2) + "\n");
    unfinished_.clear();
  }

 private:
  const Path folder_;
  const bool was_there_;
  std::vector<Path> unfinished_;
  Json files_ = Json::array();
};

void write_networks(const serve::Model& model, const Tables& tables, const Arguments& arguments,
                    Output& output) {
  const std::string& version = model.manifest().version();
  const Network network(model, nullptr);
  output.add_text("features.json", describe_features(model.job(), network));
  output.add_text("network.onnx", network.serialize(version));
  if (arguments.since) return;
  if (tables.bytes() <= arguments.max_onnx_bytes)
    return output.add_text("model.onnx", Network(model, &tables).serialize(version));
  log::info("there is no model.onnx, as the tables take {}, which is over --max-onnx-bytes",
            bytes_text(static_cast<double>(tables.bytes())));
}

checkpoint::FileSum write_dense(const serve::Model& model, const Path& file) {
  std::vector<checkpoint::TensorInfo> tensors;
  for (const Parameter& p : model.job().layout.parameters) {
    if (!p.sparse) tensors.push_back({p.name, checkpoint::Type::kF32, p.shape});
  }
  checkpoint::TensorWriter writer(file, tensors);
  for (const Parameter& p : model.job().layout.parameters) {
    if (!p.sparse) writer.append(std::as_bytes(model.dense().subspan(p.offset, p.size())));
  }
  return writer.finish();
}

}  // namespace

void export_model(const Arguments& arguments) {
  const Precision precision = read_precision(arguments.precision);
  Output output(arguments.folder);
  Pulse pulse;
  const serve::Model model(arguments.model, pulse);
  std::optional<serve::Model> before;
  if (arguments.since)
    before.emplace(find_version(*arguments.since, model.manifest()), pulse, &model);
  const Tables tables(model, before ? &*before : nullptr, precision);

  output.add("tables.safetensors", [&](const Path& file) { return tables.write(file); });
  if (model.job().trainer.own_loop) {
    output.add("dense.safetensors", [&](const Path& file) { return write_dense(model, file); });
  } else {
    write_networks(model, tables, arguments, output);
  }
  Json listed = Json::array();
  size_t rows = 0;
  size_t removed = 0;
  for (const TableLayout& table : model.job().layout.tables) {
    const size_t t = listed.size();
    listed.push_back(
        {{"name", table.name}, {"rows", tables.rows(t)}, {"removed", tables.removed(t)}});
    rows += tables.rows(t);
    removed += tables.removed(t);
  }
  output.finish({{"format", kExportFormat},
                 {"version", kExportVersion},
                 {"model", identity_of(model.manifest())},
                 {"since", before ? identity_of(before->manifest()) : Json()},
                 {"precision", lowercase(arguments.precision)},
                 {"tables", listed}});
  log::info("wrote version {} to {}, with {}{}", model.manifest().version(), arguments.folder,
            counted(rows, before ? "changed row" : "table row"),
            before ? fmt::format(" and {} removed", with_commas(removed)) : "");
}

}  // namespace flotilla::exports
