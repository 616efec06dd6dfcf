#pragma once

#include <functional>
#include <memory>

#include "cluster/control.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {

inline constexpr size_t kFileBlockBytes = 1 << 20;

// Reads and writes the output folder for nodes that cannot see it, on a thread of its own. They may
// read only checkpoints and the model, and write only what is not yet committed.
class FileService {
 public:
  using Send = std::function<void(net::ConnectionId, cluster::Message)>;

  // `send` is called from that thread, and never once this object has gone.
  FileService(OutputPaths paths, std::string mark, Send send);
  // It does not wait for the disk.
  ~FileService();

  void take(net::ConnectionId from, wire::FileRequestT request);
  void closed(net::ConnectionId connection);

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace flotilla::roles
