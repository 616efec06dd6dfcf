#include "input/files.h"

#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/hash.h"
#include "base/host.h"
#include "base/text.h"
#include "input/arrow_plugin.h"
#include "input/stream.h"

namespace flotilla::input {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kS3 = "s3://";

// What Spark and Hadoop leave beside the data. A partition's column may start with '_'.
bool is_litter(std::string_view name) {
  return name.starts_with('.') ||
         (name.starts_with('_') && name.find('=') == std::string_view::npos) ||
         name.ends_with(".crc") || name.ends_with("_$folder$");
}

// With no path, since readers ask this often and must not allocate.
FileInfo state_of(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) throw_file_error("read", path, errno);
  if (!S_ISREG(status.st_mode)) return {{}, FileInfo::Kind::kPipe};
  return {{},
          FileInfo::Kind::kDisk,
          static_cast<uint64_t>(status.st_size),
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

FileInfo look_at(const std::string& path) {
  FileInfo file = state_of(path);
  file.path = path;
  return file;
}

void add_folder(const Path& path, std::vector<FileInfo>& files) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return files.push_back(look_at(path));
  for (const auto& entry : fs::directory_iterator(path, error)) {
    if (!is_litter(entry.path().filename().string())) add_folder(entry.path(), files);
  }
  if (error) throw_file_error("list", path, error.value());
}

// Leading folders that exist are taken literally, even if their names hold '[' or '*'.
std::vector<std::string> expand_glob(const std::string& pattern) {
  std::error_code error;
  Path literal;
  std::string escaped;
  for (const Path& part : Path(pattern)) {
    literal /= part;
    const bool exists = fs::exists(literal, error);
    if (!escaped.empty() && !escaped.ends_with('/')) escaped += '/';
    for (const char c : part.string()) {
      if (exists && std::string_view("*?[{\\").find(c) != std::string_view::npos) escaped += '\\';
      escaped += c;
    }
  }
  std::vector<std::string> matches;
  glob_t found{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): unsafe only with GLOB_TILDE.
  if (::glob(escaped.c_str(), GLOB_BRACE, nullptr, &found) == 0)
    matches.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  return matches;
}

// Whether a wildcard has matched litter, which only a part of the pattern that is such asks for.
bool passes_litter(const std::string& pattern, const std::string& match) {
  const std::vector<std::string> wanted = split(pattern, '/');
  const std::vector<std::string> found = split(match, '/');
  const auto is_clean = [](const std::string& own, const std::string& part) {
    return is_litter(own) || !is_litter(part);
  };
  const auto ends =
      std::mismatch(wanted.rbegin(), wanted.rend(), found.rbegin(), found.rend(), is_clean);
  return ends.first != wanted.rend() && ends.second != found.rend();
}

std::vector<FileInfo> list_disk(const std::string& pattern) {
  std::vector<FileInfo> files;
  std::error_code error;
  for (const std::string& match :
       fs::exists(pattern, error) ? std::vector{pattern} : expand_glob(pattern)) {
    if (!passes_litter(pattern, match)) add_folder(match, files);
  }
  return files;
}

// Whether the path is what the pattern's parts name, or is data below that.
bool is_selected(const std::vector<std::string>& pattern, const std::string& path) {
  const std::vector<std::string> parts = split(path, '/');
  for (size_t i = 0; i < parts.size(); ++i) {
    const bool is_named = i < pattern.size();
    if (is_named && pattern[i] == parts[i]) continue;
    if (is_named && ::fnmatch(pattern[i].c_str(), parts[i].c_str(), 0) != 0) return false;
    if (is_litter(parts[i]) && !(is_named && is_litter(pattern[i]))) return false;
  }
  return parts.size() >= pattern.size();
}

std::vector<FileInfo> list_bucket(std::string pattern, const Options& options,
                                  const Patience& patience) {
  while (pattern.ends_with('/') && pattern.size() > kS3.size()) pattern.pop_back();
  const size_t wild = pattern.find_first_of("*?[");
  const std::string root =
      wild == std::string::npos ? pattern : pattern.substr(0, pattern.rfind('/', wild));
  if (root.size() <= kS3.size())
    throw InputError("{} names no bucket; write s3://BUCKET/PATH", pattern);
  std::vector<FileInfo> files = load_arrow_plugin(pattern).list_objects(root, options.s3, patience);
  const std::vector<std::string> parts = split(pattern, '/');
  std::erase_if(files, [&](const FileInfo& file) { return !is_selected(parts, file.path); });
  return files;
}

std::vector<FileInfo> list_foreign(const std::string& url, const std::string& key,
                                   const Options& options, const Patience& patience) {
  constexpr size_t kMostListedBytes = 64 << 20;
  if (!options.pipe_command) {
    throw InputError(
        "{}: only s3:// is read directly; for {} set data.pipe_command to a command that prints "
        "\"$1\", such as: hdfs dfs -cat \"$1\"",
        key, url);
  }
  if (!options.list_command) return {{url, FileInfo::Kind::kForeign}};
  const auto output =
      run_command("data.list_command", *options.list_command, url, nullptr, patience);
  std::string text;
  for (std::string piece(64 << 10, '\0'); const size_t count = output->read(piece);) {
    if (text.append(piece, 0, count).size() > kMostListedBytes)
      throw InputError("data.list_command has printed over 64 MiB for {}; it should print paths",
                       url);
  }
  std::vector<FileInfo> files;
  for (const std::string& line : split(text, '\n')) {
    const std::string path(trim(line));
    const std::string name = Path(path).filename();
    if (!path.empty() && (!is_litter(name) || name == Path(url).filename()))
      files.push_back({path, FileInfo::Kind::kForeign});
  }
  return files;
}

std::vector<FileInfo> list_any(const std::string& pattern, const std::string& key,
                               const Options& options, const Patience& patience) {
  if (pattern == kStandardInput) return {{pattern, FileInfo::Kind::kPipe}};
  if (!config::is_url(pattern)) return list_disk(pattern);
  // Hadoop's spellings name the same objects.
  for (const std::string_view scheme : {"s3://", "s3a://", "s3n://"}) {
    if (lowercase(pattern).starts_with(scheme))
      return list_bucket(std::string(kS3) + pattern.substr(scheme.size()), options, patience);
  }
  return list_foreign(pattern, key, options, patience);
}

}  // namespace

// On disk it takes a few pages, spread from the start to the end.
uint64_t FileInfo::sample() const {
  constexpr uint64_t kPages = 16;
  if (kind == Kind::kObject) return draw(bytes, static_cast<uint64_t>(modified / 1'000'000'000));
  if (kind != Kind::kDisk) return hash_text(path);
  const File file = File::open(path);
  std::string page(std::min<uint64_t>(4096, bytes), '\0');
  uint64_t hash = 0;
  for (uint64_t i = 0; i < kPages; ++i) {
    file.read_at((bytes - page.size()) * i / (kPages - 1), std::as_writable_bytes(std::span(page)));
    hash = draw(hash, hash_text(page));
  }
  return hash;
}

uint64_t FileInfo::local_sample() const {
  struct stat status {};
  if (kind != Kind::kPipe || ::stat(path.c_str(), &status) != 0) return sample();
  return draw(draw(hash_text(host_name()), status.st_dev), status.st_ino);
}

std::vector<FileInfo> list_files(const std::string& pattern, const std::string& key,
                                 const Options& options, const Patience& patience) {
  std::vector<FileInfo> found = list_any(pattern, key, options, patience);
  std::ranges::sort(found, {}, [](const FileInfo& file) { return Path(file.path); });
  return found;
}

std::vector<FileInfo> find_files(const std::vector<std::string>& patterns, const std::string& key,
                                 const Options& options, const Patience& patience) {
  std::vector<FileInfo> files;
  for (const std::string& pattern : patterns) {
    const std::vector<FileInfo> found = list_files(pattern, key, options, patience);
    if (found.empty()) {
      throw InputError("{}no file matches {}; correct the path{}", key.empty() ? "" : key + ": ",
                       pattern,
                       key.empty() || config::is_url(pattern)
                           ? ""
                           : ", which in a job file is relative to that file");
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

void check_unchanged(const FileInfo& file, const Options& options, const Patience& patience) {
  if (file.kind == FileInfo::Kind::kDisk &&
      state_of(file.path) != FileInfo{{}, file.kind, file.bytes, file.modified})
    refuse_changed(file, {});
  if (file.kind != FileInfo::Kind::kObject) return;
  const std::vector<FileInfo> now =
      load_arrow_plugin(file.path).list_objects(file.path, options.s3, patience);
  if (now.size() != 1 || now[0].sample() != file.sample()) refuse_changed(file, {});
}

void refuse_changed(const FileInfo& file, const Options& options) {
  throw InputError(
      "{} changed while it was being read; train on files that are complete{}", file.path,
      options.pipe_command ? ", with a data.pipe_command that prints the same rows each time" : "");
}

}  // namespace flotilla::input
