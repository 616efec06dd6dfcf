// A pserver: it holds some shards, answers pulls and pushes, and saves its part of the model.
#include "roles/node/shard_host.h"

namespace flotilla::roles {
namespace {

class ServerWork final : public Work {
 public:
  explicit ServerWork(Assignment& assignment) : shards_(assignment) {}

  wire::ReadyT prepare() override {
    wire::ReadyT ready;
    shards_.describe(ready);
    return ready;
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (!shards_.perform(task, done))
      throw Error("the scheduler sent a task that is not for a pserver");
    return done;
  }

 private:
  ShardHost shards_;
};

}  // namespace

std::unique_ptr<Work> make_server_work(Assignment& assignment) {
  return std::make_unique<ServerWork>(assignment);
}

}  // namespace flotilla::roles
