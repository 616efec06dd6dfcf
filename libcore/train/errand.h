// What a worker asks of an accelerator, and where each array lies in the two payloads.
#pragma once

#include "collective/mesh.h"
#include "graph/graph.h"

namespace flotilla::train {

// The accelerators of a formation. They are the mesh's last ranks.
struct Accelerators {
  collective::Mesh& mesh;
  size_t first = 0;
  size_t count = 1;
};

// In floats. A seed is as large as one.
struct ErrandLayout {
  static constexpr uint32_t kCommunicator = 0;

  // `crossing` is the looked-up floats of one example.
  ErrandLayout(const graph::Signature& signature, size_t crossing, size_t dense_size,
               const wire::ErrandT& errand, bool has_seeds) {
    const size_t rows = errand.examples;
    dense_input = rows * crossing;
    labels = dense_input + rows * signature.dense_width;
    weights = labels + rows * signature.heads.size();
    seeds = weights + (errand.has_weights ? rows : 0);
    request = seeds + (has_seeds ? rows : 0);
    d_values = rows * signature.outputs();
    d_weights = d_values + (errand.trains ? rows * crossing : 0);
    reply = d_weights + (errand.trains ? dense_size : 0);
  }

  // The request starts with the looked-up values, and the reply with the outputs.
  size_t dense_input;
  size_t labels;
  size_t weights;
  size_t seeds;
  size_t request;
  size_t d_values;
  size_t d_weights;
  size_t reply;
};

}  // namespace flotilla::train
