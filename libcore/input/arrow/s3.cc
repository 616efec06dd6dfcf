// Objects in S3. Credentials come from where AWS's own tools look for them.
#include <arrow/filesystem/s3fs.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "base/text.h"
#include "input/arrow/parts.h"

namespace flotilla::input::apache {
namespace {

namespace afs = arrow::fs;

constexpr std::string_view kScheme = "s3://";

// Requests are tried again here, where a wait can be called off and a body that broke off counts
// too.
class NoRetries final : public afs::S3RetryStrategy {
 public:
  bool ShouldRetry(const AWSErrorDetail& /*error*/, int64_t /*attempts*/) override { return false; }
  int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/,
                                        int64_t /*attempts*/) override {
    return 0;
  }
};

// Returns the value of the arrow::Result that `request` gives.
template <class Request>
auto persist(const std::string& url, const S3Options& options, const Patience& patience,
             const Request& request) {
  const double began_at = monotonic_seconds();
  for (int64_t attempt = 1;; ++attempt) {
    auto result = request();
    if (result.ok()) return std::move(result).ValueUnsafe();
    const std::string problem = printable(result.status().message());
    for (const char* lasting : {"ACCESS_DENIED", "NO_SUCH_", "RESOURCE_NOT_FOUND",
                                "SIGNATURE_DOES_NOT_MATCH", "INVALID_ACCESS_KEY", "HTTP status 400",
                                "HTTP status 301", "not found", "does not exist"}) {
      if (!result.status().IsInvalid() && problem.find(lasting) == std::string::npos) continue;
      throw InputError(
          "cannot read {}: {}; check the path, data.s3, and the credentials in AWS_ACCESS_KEY_ID "
          "and "
          "AWS_SECRET_ACCESS_KEY",
          url, problem);
    }
    if (attempt == options.attempts || monotonic_seconds() - began_at > patience.seconds)
      throw Error("cannot read {} after {}: {}; check data.s3.endpoint and the network", url,
                  counted(attempt, "attempt"), problem);
    for (int64_t pause = 0; pause < 2 << std::min<int64_t>(attempt - 1, 6); ++pause) {
      patience.check();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }
}

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

// The wheel's libraries were built for another distribution's paths.
void start_sdk() {
  afs::FileSystemGlobalOptions global{first_variable({"AWS_CA_BUNDLE", "SSL_CERT_FILE"})};
  const Path usual = "/etc/ssl/certs/ca-certificates.crt";
  if (global.tls_ca_file_path.empty() && std::filesystem::exists(usual))
    global.tls_ca_file_path = usual;
  afs::S3GlobalOptions sdk = afs::S3GlobalOptions::Defaults();
  sdk.install_sigpipe_handler = true;
  const arrow::Status status = afs::Initialize(global) & afs::InitializeS3(sdk);
  if (!status.ok()) throw Error("cannot start the S3 client: {}", status.message());
}

// After each try to make a client, so that it runs before the statics that this has made are gone.
struct FinalizeAtExit {
  ~FinalizeAtExit() {
    std::atexit([] { static_cast<void>(afs::EnsureS3Finalized()); });
  }
};

// One client serves all threads that read a bucket.
std::shared_ptr<afs::FileSystem> connect(const std::string& url, const S3Options& options,
                                         const Patience& patience) {
  static std::mutex mutex;
  static auto* const clients =
      new std::map<std::string, std::shared_ptr<afs::FileSystem>>;  // They outlast the SDK.
  static std::once_flag started;
  const std::string bucket = split(url.substr(kScheme.size()), '/')[0];
  const std::lock_guard lock(mutex);
  std::call_once(started, start_sdk);
  std::shared_ptr<afs::FileSystem>& client = (*clients)[bucket];
  if (client) return client;
  const FinalizeAtExit afterwards;

  afs::S3Options settings =
      options.anonymous ? afs::S3Options::Anonymous() : afs::S3Options::Defaults();
  settings.endpoint_override =
      options.endpoint.value_or(first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}));
  if (const size_t end = settings.endpoint_override.find("://"); end != std::string::npos) {
    settings.scheme = lowercase(settings.endpoint_override.substr(0, end));
    settings.endpoint_override.erase(0, end + 3);
  }
  while (settings.endpoint_override.ends_with('/')) settings.endpoint_override.pop_back();
  settings.region = options.region.value_or(first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}));
  if (settings.region.empty()) {
    settings.region =
        settings.endpoint_override.empty()
            ? persist(url, options, patience, [&] { return afs::ResolveS3BucketRegion(bucket); })
            : "us-east-1";
  }
  settings.connect_timeout = std::min(5.0, patience.seconds);
  settings.request_timeout = std::clamp(patience.seconds / 4, 1.0, 30.0);
  settings.retry_strategy = std::make_shared<NoRetries>();
  client = persist(url, options, patience, [&] { return afs::S3FileSystem::Make(settings); });
  return client;
}

class Object final : public Storage::Source {
 public:
  Object(const FileInfo& file, const S3Options& options, const Patience& patience)
      : file_(file), options_(options), patience_(patience) {
    afs::FileInfo known(file.path.substr(kScheme.size()), afs::FileType::File);
    known.set_size(static_cast<int64_t>(file.bytes));
    object_ = persist(file.path, options, patience,
                      [&] { return connect(file.path, options, patience)->OpenInputFile(known); });
  }

  uint64_t size() const override { return file_.bytes; }

  void read_at(uint64_t offset, std::span<std::byte> into) const override {
    const auto size = static_cast<int64_t>(into.size());
    persist(file_.path, options_, patience_, [&]() -> arrow::Result<int64_t> {
      ARROW_RETURN_NOT_OK(object_->Seek(static_cast<int64_t>(offset)));
      ARROW_ASSIGN_OR_RAISE(const int64_t count, object_->Read(size, into.data()));
      if (count != size) return arrow::Status::IOError("the object ends early, or has changed");
      return count;
    });
  }

 private:
  const FileInfo file_;
  const S3Options options_;
  const Patience& patience_;
  std::shared_ptr<arrow::io::RandomAccessFile> object_;
};

}  // namespace

std::vector<FileInfo> list_objects(const std::string& url, const S3Options& options,
                                   const Patience& patience) {
  const std::shared_ptr<afs::FileSystem> client = connect(url, options, patience);
  afs::FileSelector below;
  below.base_dir = url.substr(kScheme.size());
  below.recursive = below.allow_not_found = true;
  afs::FileInfoVector entries{
      persist(url, options, patience, [&] { return client->GetFileInfo(below.base_dir); })};
  if (entries[0].IsDirectory())
    entries = persist(url, options, patience, [&] { return client->GetFileInfo(below); });
  patience.beat();
  std::vector<FileInfo> files;
  for (const afs::FileInfo& entry : entries) {
    if (!entry.IsFile()) continue;
    files.push_back({std::string(kScheme) + entry.path(), FileInfo::Kind::kObject,
                     static_cast<uint64_t>(entry.size()),
                     entry.mtime().time_since_epoch().count()});
  }
  return files;
}

std::unique_ptr<Storage::Source> open_object(const FileInfo& file, const S3Options& options,
                                             const Patience& patience) {
  return std::make_unique<Object>(file, options, patience);
}

}  // namespace flotilla::input::apache
