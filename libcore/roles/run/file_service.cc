#include "roles/run/file_service.h"

#include <thread>

#include "base/queue.h"
#include "base/text.h"

namespace flotilla::roles {

class FileService::Shared {
 public:
  struct Errand {
    net::ConnectionId from;
    std::optional<wire::FileRequestT> request;  // Unset once the connection has closed.
  };

  Shared(OutputPaths paths, std::string mark, Send send)
      : paths_(std::move(paths)), mark_(std::move(mark)), send_(std::move(send)) {}

  // Each node has only a few requests under way.
  Queue<Errand>& errands() { return errands_; }

  void run() {
    name_thread("files");
    for (std::optional<Errand> errand; (errand = errands_.pop()) && !has_stopped_;) {
      if (!errand->request) {
        files_.erase(errand->from);
        continue;
      }
      wire::FileReplyT reply;
      try {
        reply = perform(errand->from, *errand->request);
      } catch (const std::exception& error) {
        files_.erase(errand->from);
        reply = {.outcome = Verdict::of(error).outcome, .error = error.what()};
      }
      const std::lock_guard lock(mutex_);
      if (!has_stopped_) send_(errand->from, cluster::message(std::move(reply)));
    }
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    has_stopped_ = true;
    errands_.close();
  }

 private:
  Path permitted(const wire::FileRequestT& request) const {
    const std::vector<std::string> names = split(request.name, '/');
    const bool is_checkpoint = names[0] == paths_.checkpoints().filename();
    const size_t depth = is_checkpoint ? 3 : 2;
    const auto is_plain = [](const std::string& name) {
      return !name.empty() && name != "." && name != ".." && printable(name) == name;
    };
    if (request.output_mark != mark_) throw Error("the request is for another scheduler's folder");
    if (names.size() >= depth && std::ranges::all_of(names, is_plain) &&
        (request.verb == wire::FileVerb::Create
             ? names.size() == depth &&
                   (names[depth - 2].starts_with(checkpoint::unfinished_name("")) ||
                    names[0] == paths_.keys().filename())
             : is_checkpoint || names[0] == paths_.model().filename())) {
      return paths_.folder / request.name;
    }
    throw Error("{} is not a file that nodes may use in that way", quote(request.name));
  }

  wire::FileReplyT perform(net::ConnectionId from, const wire::FileRequestT& request) {
    using wire::FileVerb;
    if (request.verb == FileVerb::Exists)
      return {.size = local_storage()->exists(permitted(request)) ? 1U : 0U};
    if (request.verb == FileVerb::Open)
      return {
          .size =
              files_.insert_or_assign(from, File::open(permitted(request))).first->second.size()};
    if (request.verb == FileVerb::Create) {
      make_folder(permitted(request).parent_path());
      files_.insert_or_assign(from, File::create(permitted(request)));
      return {};
    }
    if (!files_.contains(from) || request.size > kFileBlockBytes)
      throw Error("a request for a file is out of turn");
    File& file = files_.at(from);
    wire::FileReplyT reply;
    if (request.verb == FileVerb::Read) {
      reply.bytes.resize(request.size);
      file.read_at(request.offset, std::as_writable_bytes(std::span(reply.bytes)));
    } else if (request.verb == FileVerb::Append) {
      file.write(std::as_bytes(std::span(request.bytes)));
      file.start_sync();
    } else {
      file.sync();
    }
    return reply;
  }

  const OutputPaths paths_;
  const std::string mark_;
  const Send send_;
  Queue<Errand> errands_{SIZE_MAX};
  std::map<net::ConnectionId, File> files_;
  std::mutex mutex_;
  std::atomic<bool> has_stopped_{false};
};

FileService::FileService(OutputPaths paths, std::string mark, Send send)
    : shared_(std::make_shared<Shared>(std::move(paths), std::move(mark), std::move(send))) {
  std::thread([shared = shared_] { shared->run(); }).detach();
}

FileService::~FileService() {
  shared_->stop();
}

void FileService::take(net::ConnectionId from, wire::FileRequestT request) {
  shared_->errands().push({from, std::move(request)});
}

void FileService::closed(net::ConnectionId connection) {
  shared_->errands().push({connection});
}

}  // namespace flotilla::roles
