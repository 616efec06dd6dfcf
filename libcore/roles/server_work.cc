// A pserver: it holds some shards, answers pulls and pushes, and saves its part of the model.
#include "roles/shard_host.h"

namespace flotilla::roles {
namespace {

class ServerWork final : public Work {
 public:
  explicit ServerWork(Assignment& assignment) : shards_(assignment) {}

  wire::ReadyT prepare() override {
    return {.host = shards_.address().host, .port = shards_.address().port, .serves = true};
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (const wire::ServeT* serve = task.AsServe()) {
      shards_.set_up(*serve);
    } else if (task.AsSave() != nullptr) {
      shards_.save(done);
    } else {
      throw Error("the scheduler sent a task that is not for a pserver");
    }
    return done;
  }

  bool serve() override { return shards_.serve(); }

 private:
  ShardHost shards_;
};

}  // namespace

std::unique_ptr<Work> make_server_work(Assignment& assignment) {
  return std::make_unique<ServerWork>(assignment);
}

}  // namespace flotilla::roles
