// A node's connections in one formation: to the shards, and to other workers.
#pragma once

#include "collective/mesh.h"
#include "ps/client.h"
#include "roles/node/work.h"

namespace flotilla::roles {

std::vector<cluster::Peer> peers_of(const Assignment& own,
                                    const std::vector<std::unique_ptr<wire::EndpointT>>& nodes);

// The layout must outlive the client.
std::unique_ptr<ps::Client> connect_to_shards(Assignment& own, const Layout& layout,
                                              const wire::StartT& start,
                                              const optim::Horizon& horizon,
                                              const table::Calendar& calendar = {});

// A mesh that is made anew for each formation.
class MeshPort {
 public:
  explicit MeshPort(Assignment& own) : own_(own) {}

  // For a Halt. If it fails, the node can still halt, and so save what it holds.
  void open(wire::DoneT& done);
  // Null if it was never opened. Throws if that failed.
  collective::Mesh* mesh() const;

 private:
  Assignment& own_;
  std::unique_ptr<collective::Mesh> mesh_;
  net::Address address_;
  uint64_t formation_ = 0;
  std::exception_ptr failure_;
};

}  // namespace flotilla::roles
