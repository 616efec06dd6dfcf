#include "roles/run/job_files.h"

#include "roles/run/first_model.h"
#include "vectors/key_files.h"

namespace flotilla::roles {

JobFiles::JobFiles(const Job& job, Pulse& pulse, const std::string& pass)
    : patience{pulse, job.cluster.reading_limit()}, job_(job) {
  const data::DataOptions& options = job.data;
  if (job.trainer.own_loop) throw InputError("trainer.own_loop: the program reads its own data");
  if (options.train.empty())
    throw InputError(
        "data.train is not set; name the data in the job, or add --set data.train=PATH");
  const auto find = [&](const config::Paths& paths, const char* key) {
    if (!job.has_passes() || paths.empty()) return input::find_files(paths, key, options, patience);
    const data::PassFinder finder(options, job.passes, patience);
    return finder.files_of(pass.empty() ? finder.earliest() : pass);
  };
  const auto add = [&](const config::Paths& paths, const char* key, bool is_read_once) {
    for (input::FileInfo& file : find(paths, key)) {
      if (file.kind == input::FileInfo::Kind::kPipe && !(options.stream && is_read_once)) {
        throw InputError(
            "{}: {} is not a regular file, and its rows would be read more than once; save them to "
            "a file, or "
            "set data.stream with one epoch and no holdout",
            key, file.path);
      }
      all.push_back({std::move(file)});
    }
  };
  add(options.train, "data.train", job.trainer.epochs == 1 && !options.holds_out());
  train_files = all.size();
  add(options.eval, "data.eval", !job.evaluation.every_steps);
  for (size_t file = 0; (options.filters_holdout() || job.has_passes()) && file < train_files;
       ++file)
    all.push_back(all[file]);
  all.shrink_to_fit();
  make_recipes(options);
  unfitted_ = training_;
  // Counting may not read a file for evaluation, and a misspelt column is not to wait for the end.
  const data::DataFile& first = all[train_files < all.size() ? train_files : 0];
  if (!evaluation_->tags.empty() && first.kind != input::FileInfo::Kind::kPipe)
    input::open_table({first, evaluation_->query, patience});
}

void JobFiles::describe(wire::ReadyT& ready) const {
  ready.train_files = static_cast<uint32_t>(train_files);
  ready.evaluation_sample = 1;  // Or with a holdout the two would cancel.
  for (const data::DataFile& file : all) {
    uint64_t& sample =
        ready.file_bytes.size() < train_files ? ready.sample : ready.evaluation_sample;
    sample = draw(sample, job_.data.local ? file.local_sample() : file.sample());
    ready.file_bytes.push_back(file.bytes);
    patience.pulse.tick();
  }
  ready.sample ^= ready.evaluation_sample;
}

void JobFiles::make_recipes(const data::DataOptions& options) {
  using Rows = data::Purpose::Rows;
  data::Purpose training{.rows = Rows::kTraining, .seed = static_cast<uint64_t>(job_.trainer.seed)};
  if (options.id) training.tags.push_back({*options.id, "data.id"});
  if (options.content) training.tags.push_back({*options.content, "data.content"});
  evaluation_ = std::make_shared<data::Recipe>(
      options,
      job_.evaluation.purpose(options.filters_holdout() ? Rows::kHeld : Rows::kAll, training.seed));
  training_ = std::make_shared<data::Recipe>(options, std::move(training));
}

void JobFiles::sample(size_t file, data::Sample& into) const {
  into.add_file(*unfitted_, all.at(file), file, patience);
}

void JobFiles::adopt(const std::string& fit) {
  if (data::needs_fit(training_->options)) make_recipes(data::with_fit(job_.data, fit));
}

void JobFiles::count(size_t file) {
  if (job_.data.stream) return;
  const bool trains = file < train_files;
  all.at(file).extent = data::count_rows(trains ? *training_ : *evaluation_, all[file],
                                         trains ? file : file - train_files, patience);
}

void JobFiles::write_keys(size_t file, const Path& folder, const Storage& storage) const {
  if (file >= train_files || std::ranges::none_of(job_.policies, &table::Policy::keep_keys)) return;
  std::vector<std::string> tables(job_.data.sparse.size());
  for (size_t t = 0; t < job_.policies.size(); ++t) {
    for (const size_t column : job_.layout.tables[t].columns) {
      const auto feature =
          data::find_name(job_.data.sparse, job_.graph->signature().sparse_columns[column]);
      if (job_.policies[t].keep_keys && feature) tables[*feature] = job_.layout.tables[t].name;
    }
  }
  const uint64_t name = draw(hash_text(all[file].path), all[file].sample());
  vectors::write_keys(*training_, all[file], file, tables, patience,
                      *storage.create(folder / fmt::format("{:016x}.tsv", name)));
}

void JobFiles::fit_alone() {
  if (!data::needs_fit(job_.data)) return;
  data::Sample rows(job_.data);
  for (size_t file = 0; file < train_files; ++file) sample(file, rows);
  adopt(settle_fit(job_, rows, first_fit(job_)));
}

void JobFiles::count_all() {
  fit_alone();
  for (size_t file = 0; file < all.size(); ++file) count(file);
}

data::Dataset JobFiles::training() const {
  return {training_, std::span(all).first(train_files)};
}

data::Dataset JobFiles::evaluation() const {
  return {evaluation_, job_.data.splits_rows() ? std::span(all).first(train_files)
                                               : std::span(all).subspan(train_files)};
}

RowCounts JobFiles::rows() const {
  RowCounts counts;
  for (size_t file = 0; file < all.size(); ++file)
    (file < train_files ? counts.train : counts.eval).add(all[file].extent);
  return counts;
}

std::string settle_fit(const Job& job, data::Sample& sample, const std::string& first_fit) {
  return data::fit_text(
      data::with_fit(data::with_fit(job.data, first_fit), data::fit_text(sample.fit(job.data))));
}

wire::FileCountT pack_count(uint32_t file, const data::Extent& extent) {
  wire::FileCountT count{.file = file, .rows = extent.rows, .is_random = extent.is_random};
  for (const data::Mark& mark : extent.marks)
    count.marks.insert(count.marks.end(),
                       {mark.row, mark.stored_row, mark.place.offset, mark.place.line});
  return count;
}

data::Extent unpack_count(const wire::FileCountT& count) {
  data::Extent extent{.rows = count.rows, .is_random = count.is_random};
  for (std::span<const uint64_t> words = count.marks; words.size() >= 4; words = words.subspan(4))
    extent.marks.push_back({words[0], words[1], {words[2], words[3]}});
  return extent;
}

}  // namespace flotilla::roles
