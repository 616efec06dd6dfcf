// The one file that knows cuDNN. It is loaded at the first convolution, so other models run on
// hosts that lack it.
#include <cudnn.h>
#include <dlfcn.h>

#include "backend/cuda/device.h"
#include "base/error.h"

namespace flotilla::backend::cuda {
namespace {

void* find_in_cudnn(const char* name) {
  if (void* loaded = ::dlsym(RTLD_DEFAULT, name)) return loaded;
  const std::string file = fmt::format("libcudnn.so.{}", CUDNN_MAJOR);
  static void* const library = ::dlopen(file.c_str(), RTLD_NOW);
  if (void* found = library != nullptr ? ::dlsym(library, name) : nullptr) return found;
  throw InputError("convolutions on a GPU need {}; install cuDNN, or set trainer.device: cpu",
                   file);
}

#define FLOTILLA_CUDNN(name)                                                             \
  ([] {                                                                                  \
    static const auto found = reinterpret_cast<decltype(&(name))>(find_in_cudnn(#name)); \
    return found;                                                                        \
  }())

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error("cuDNN failed: {}", FLOTILLA_CUDNN(cudnnGetErrorString)(status));
}

template <class T>
std::shared_ptr<T> create(cudnnStatus_t (*make)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* handle = nullptr;
  check_cudnn(make(&handle));
  return own(handle, destroy);
}

int to_int(size_t size) {
  return static_cast<int>(size);
}

}  // namespace

// Algorithm 1 of each pass suits every shape, and repeats its bits.
class Dnn {
 public:
  Dnn(const CudaDevice& device, bool tf32) : device_(device), tf32_(tf32) {
    cudaStream_t stream = device.stream();
    handle_ = create(FLOTILLA_CUDNN(cudnnCreate), FLOTILLA_CUDNN(cudnnDestroy));
    check_cudnn(FLOTILLA_CUDNN(cudnnSetStream)(handle_.get(), stream));
  }

  // All three arrays have the type of the convolution's precision.
  void run(const Convolution& c, const void* a, const void* b, void* out, float beta) {
    if (!plans_.contains(c.key())) plans_[c.key()] = make_plan(c);
    const auto& [x, y, w, window, bytes] = plans_[c.key()];
    const float alpha = 1;
    void* room = device_.scratch<std::byte>(CudaDevice::Scratch::kWorkspace, bytes);
    select(device_.card());
    if (c.pass == Pass::kForward) {
      check_cudnn(FLOTILLA_CUDNN(cudnnConvolutionForward)(handle_.get(), &alpha, x.get(), a,
                                                          w.get(), b, window.get(), kForward, room,
                                                          bytes, &beta, y.get(), out));
    } else if (c.pass == Pass::kImages) {
      check_cudnn(FLOTILLA_CUDNN(cudnnConvolutionBackwardData)(handle_.get(), &alpha, w.get(), b,
                                                               y.get(), a, window.get(), kImages,
                                                               room, bytes, &beta, x.get(), out));
    } else {
      check_cudnn(FLOTILLA_CUDNN(cudnnConvolutionBackwardFilter)(handle_.get(), &alpha, x.get(), a,
                                                                 y.get(), b, window.get(), kWeights,
                                                                 room, bytes, &beta, w.get(), out));
    }
  }

 private:
  using Pass = Convolution::Pass;
  static constexpr auto kForward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  static constexpr auto kImages = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  static constexpr auto kWeights = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

  struct Plan {
    std::shared_ptr<cudnnTensorStruct> x, y;
    std::shared_ptr<cudnnFilterStruct> w;
    std::shared_ptr<cudnnConvolutionStruct> window;
    size_t workspace_bytes = 0;
  };

  Plan make_plan(const Convolution& c) const {
    constexpr std::array kTypes{CUDNN_DATA_FLOAT, CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF};
    const cudnnDataType_t type = kTypes.at(static_cast<size_t>(c.precision));
    const auto& [down, across, channels] = c.window;
    const auto images = [&](size_t depth, size_t height, size_t width) {
      auto made = create(FLOTILLA_CUDNN(cudnnCreateTensorDescriptor),
                         FLOTILLA_CUDNN(cudnnDestroyTensorDescriptor));
      check_cudnn(FLOTILLA_CUDNN(cudnnSetTensor4dDescriptor)(made.get(), CUDNN_TENSOR_NHWC, type,
                                                             to_int(c.examples), to_int(depth),
                                                             to_int(height), to_int(width)));
      return made;
    };
    Plan plan{images(channels, down.length, across.length),
              images(c.filters, down.outputs(), across.outputs()),
              create(FLOTILLA_CUDNN(cudnnCreateFilterDescriptor),
                     FLOTILLA_CUDNN(cudnnDestroyFilterDescriptor)),
              create(FLOTILLA_CUDNN(cudnnCreateConvolutionDescriptor),
                     FLOTILLA_CUDNN(cudnnDestroyConvolutionDescriptor))};
    auto& [x, y, w, window, bytes] = plan;
    check_cudnn(FLOTILLA_CUDNN(cudnnSetFilter4dDescriptor)(
        w.get(), type, CUDNN_TENSOR_NHWC, to_int(c.filters), to_int(channels / c.groups),
        to_int(down.size), to_int(across.size)));
    check_cudnn(FLOTILLA_CUDNN(cudnnSetConvolution2dDescriptor)(
        window.get(), to_int(down.padding), to_int(across.padding), to_int(down.stride),
        to_int(across.stride), 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    check_cudnn(FLOTILLA_CUDNN(cudnnSetConvolutionGroupCount)(window.get(), to_int(c.groups)));
    // Left to itself, cuDNN rounds floats to TF32.
    const cudnnMathType_t for_floats = tf32_ ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    check_cudnn(FLOTILLA_CUDNN(cudnnSetConvolutionMathType)(
        window.get(), type == CUDNN_DATA_FLOAT ? for_floats : CUDNN_TENSOR_OP_MATH));
    if (c.pass == Pass::kForward) {
      check_cudnn(FLOTILLA_CUDNN(cudnnGetConvolutionForwardWorkspaceSize)(
          handle_.get(), x.get(), w.get(), window.get(), y.get(), kForward, &bytes));
    } else if (c.pass == Pass::kImages) {
      check_cudnn(FLOTILLA_CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize)(
          handle_.get(), w.get(), y.get(), window.get(), x.get(), kImages, &bytes));
    } else {
      check_cudnn(FLOTILLA_CUDNN(cudnnGetConvolutionBackwardFilterWorkspaceSize)(
          handle_.get(), x.get(), y.get(), window.get(), w.get(), kWeights, &bytes));
    }
    return plan;
  }

  const CudaDevice& device_;
  const bool tf32_;
  std::shared_ptr<cudnnContext> handle_;
  std::map<Convolution::Key, Plan> plans_;
};

// cuDNN takes no mixed types, so with 16 bits its result is rounded too.
void CudaDevice::convolve(const Convolution& c) const {
  if (!dnn_) dnn_ = std::make_shared<Dnn>(*this, tf32_);
  if (c.precision == Precision::kFloat) return dnn_->run(c, c.a, c.b, c.out, c.accumulate ? 1 : 0);
  const auto [a_size, b_size, out_size] = c.floats();
  auto* a = scratch<uint16_t>(Scratch::kFirst, a_size);
  auto* b = scratch<uint16_t>(Scratch::kSecond, b_size);
  auto* out = scratch<uint16_t>(Scratch::kThird, out_size);
  narrow(c.precision, {c.a, 1, a_size}, {a, 1, a_size});
  narrow(c.precision, {c.b, 1, b_size}, {b, 1, b_size});
  dnn_->run(c, a, b, out, 0);
  widen(c.precision, out, {c.out, out_size}, c.accumulate);
}

}  // namespace flotilla::backend::cuda
