#pragma once

#include "collective/mesh.h"

namespace flotilla::collective {

struct MeshPlace {
  size_t number = 0;
  std::vector<size_t> members;
  size_t own = 0;    // The caller's rank in the mesh.
  size_t lanes = 0;  // Of the whole job.
};

// Its sums are in the order of table/sum_order.h, and so have the same bits on any cluster.
std::unique_ptr<backend::Communicator> make_mesh_communicator(Mesh& mesh, MeshPlace place);

}  // namespace flotilla::collective
