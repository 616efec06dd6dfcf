// The arithmetic of a convolution and of its two gradients.
#pragma once

#include <array>
#include <vector>

#include "libraries/dnn_descriptors.h"

namespace stand_in {

// The three tensors, or their gradients. A pass writes one of them from the other two.
enum Role { kInput, kFilter, kOutput };

struct Convolution {
  Role written;
  std::array<Images, 3> tensors;  // By role.
  Window window;
  int algorithm;
};

struct ConvolutionOperands {
  float alpha, beta;
  std::array<const void*, 3> data;  // By role.
  void* result;                     // The same as the written one of `data`.
};

// result = alpha * pass + beta * result. With beta = 0, the result is not read.
void convolve(const Convolution& convolution, const ConvolutionOperands& operands);

// The values are in NHWC order, whatever the tensor's format.
std::vector<float> read_images(const Images& images, const void* data);
void write_images(const Images& images, std::vector<float> values, void* data);

}  // namespace stand_in
