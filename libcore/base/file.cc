#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/error.h"

namespace flotilla {
namespace {

namespace fs = std::filesystem;

template <class Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

void throw_file_error(std::string_view action, const Path& path, int code) {
  const std::string message =
      fmt::format("cannot {} {}: {}", action, path.string(), system_message(code));
  constexpr std::array kLasting{ENOENT, EACCES, EPERM, EROFS,       ENOTDIR,
                                EISDIR, EEXIST, ELOOP, ENAMETOOLONG};
  if (std::find(kLasting.begin(), kLasting.end(), code) == kLasting.end()) {
    throw Error("{}", message);
  }
  throw InputError("{}; check the path and its permissions", message);
}

void throw_too_large(const Path& path, size_t max_bytes) {
  throw InputError("{} is larger than the limit of {} KiB; is it the right file?", path.string(),
                   max_bytes / 1024);
}

File::File(Path path, int flags, const char* action)
    : path_(std::move(path)),
      descriptor_(uninterrupted([&] { return ::open(path_.c_str(), flags | O_CLOEXEC, 0666); })) {
  if (descriptor_ < 0) throw_file_error(action, path_, errno);
}

File File::open(const Path& path) {
  return {path, O_RDONLY, "read"};
}

File File::create(const Path& path) {
  return {path, O_WRONLY | O_CREAT | O_TRUNC, "write"};
}

File File::append(const Path& path) {
  return {path, O_WRONLY | O_CREAT | O_APPEND, "write"};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

size_t File::read_some(std::span<std::byte> into) {
  const ssize_t count = uninterrupted([&] { return read(descriptor_, into.data(), into.size()); });
  if (count < 0) throw_file_error("read", path_, errno);
  return static_cast<size_t>(count);
}

void File::seek(uint64_t offset) {
  if (::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) {
    throw_file_error("read", path_, errno);
  }
}

void File::read_at(uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset)); });
    if (count < 0) throw_file_error("read", path_, errno);
    if (count == 0) {
      throw InputError("{} ends early, before byte {}; it was cut short or changed while in use",
                       path_.string(), offset + into.size());
    }
    into = into.subspan(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        uninterrupted([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) throw_file_error("write", path_, errno);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

bool File::set_direct(bool direct) {
  const int flags = ::fcntl(descriptor_, F_GETFL) & ~O_DIRECT;
  return ::fcntl(descriptor_, F_SETFL, direct ? flags | O_DIRECT : flags) == 0;
}

void File::start_sync() {
  ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void File::sync() {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) throw_file_error("write", path_, errno);
}

bool File::try_lock() {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) throw_file_error("lock", path_, errno);
  return false;
}

uint64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) throw_file_error("read", path_, errno);
  return static_cast<uint64_t>(status.st_size);
}

std::string read_file(const Path& path, size_t max_bytes) {
  File file = File::open(path);
  std::string contents;
  std::array<char, 16384> piece{};
  while (const size_t count = file.read_some(std::as_writable_bytes(std::span(piece)))) {
    if (contents.size() + count > max_bytes) throw_too_large(path, max_bytes);
    contents.append(piece.data(), count);
  }
  return contents;
}

void write_file_atomically(const Path& path, std::string_view contents) {
  File file = File::create(path.string() + ".tmp");
  file.write(std::as_bytes(std::span(contents)));
  file.sync();
  rename_durably(file.path(), path);
}

void rename_durably(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw_file_error("write", to, errno);
  File::open(fs::absolute(to).parent_path()).sync();
}

bool exchange_durably(const Path& one, const Path& other) {
  if (::renameat2(AT_FDCWD, one.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE) != 0)
    return false;
  File::open(fs::absolute(other).parent_path()).sync();
  return true;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  throw Error("cannot write to standard output: {}", system_message(errno));
}

Mapping::Mapping(const Path& path) {
  const File file = File::open(path);
  size_ = file.size();
  start_ = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (start_ == MAP_FAILED) throw_file_error("map", path, errno);
  ::madvise(start_, size_, MADV_RANDOM);
}

Mapping::~Mapping() {
  ::munmap(start_, size_);
}

void make_folder(const Path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw_file_error("make the folder", path, error.value());
}

}  // namespace flotilla
