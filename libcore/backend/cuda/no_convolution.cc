// In place of convolution.cc, where cuDNN's headers were not found.
#include "backend/cuda/device.h"

namespace flotilla::backend::cuda {

void CudaDevice::convolve(const Convolution& /*convolution*/) const {
  refuse(
      "convolutions on a GPU need cuDNN, which this build lacks; install cuDNN 9 and build again, "
      "or set trainer.device: cpu");
}

}  // namespace flotilla::backend::cuda
