#pragma once

#include <array>
#include <map>
#include <vector>

#include "backend/array.h"
#include "backend/cuda/runtime.h"
#include "backend/device.h"

namespace flotilla::backend::cuda {

class Blas;
class Dnn;

// One stream on one card. backend/device.h says what each function does.
class CudaDevice final : public Device {
 public:
  // Memory that a kernel uses only while it runs. Work in one stream can share it.
  enum class Scratch { kFirst, kSecond, kThird, kWorkspace };

  // Every device that reaches the plug-in came from it.
  static const CudaDevice& of(const Device& device) {
    return static_cast<const CudaDevice&>(device);
  }

  CudaDevice(int card, bool tf32, bool urgent = false);

  int card() const { return card_; }
  unsigned most_blocks() const { return most_blocks_; }
  // It also selects the card.
  cudaStream_t stream() const;
  template <class T>
  T* scratch(Scratch which, size_t count) const {
    return static_cast<T*>(scratch_bytes(which, count * sizeof(T)));
  }

  // queue.cc
  bool is_host() const override { return false; }
  std::shared_ptr<void> allocate(size_t bytes, Side side, std::string_view what) const override;
  void transfer(void* to, const void* from, size_t bytes) const override;
  void set(Mark& mark) const override;
  void follow(const Mark& mark) const override;
  void wait(const Mark& mark) const override;
  void finish() const override;
  void replay(Recording& recording, const std::function<void()>& work) const override;
  std::unique_ptr<Device> make_queue() const override;

  // product.cc
  size_t padded(size_t width) const override { return (width + 7) / 8 * 8; }
  void product(const Product& product) const override;
  void products(const Product& first, size_t count) const override;

  // convolution.cc
  void convolve(const Convolution& convolution) const override;

  // formula.cu
  void evaluate(const Formula& formula, const Operands& operands) const override;
  void run(const Kernel& kernel) const override;

  // halves.cu
  // `out` may be the larger, and then gets zeros beyond `from`.
  void narrow(Precision precision, ConstMatrix from, MatrixView<uint16_t> out) const;
  void widen(Precision precision, const uint16_t* from, std::span<float> out, bool adds) const;

  // layers.cu
  void sum_columns(ConstMatrix values, float* totals) const;
  void zero(Matrix out) const override;
  // Here `out` may be the larger, and then gets zeros beyond `from`.
  void copy(ConstMatrix from, Matrix out) const override;
  void add(ConstMatrix from, Matrix out) const override;
  void activate(Activation activation, const float* bias, Matrix y) const override;
  void activate_backward(Activation activation, ConstMatrix y, Matrix dy,
                         float* d_bias) const override;
  void pair_products(ConstMatrix x, size_t dim, Matrix out) const override;
  void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out,
                              Matrix dx) const override;

  // sort.cu
  void sort_cells(const Cells& cells, size_t count) const override;
  void take_largest(std::span<float> values, float* companions,
                    std::span<Entry> out) const override;

  // lookup.cu
  void gather(const Lookup& lookup, const float* rows, Matrix out) const override;
  void scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows) const override;

  // step.cu
  void loss(Loss loss, ConstMatrix outputs, const Truth& truth, double* sum,
            Matrix d_outputs) const override;
  void check_finite(std::span<const float> values, uint32_t* veto) const override;
  void measure(const DenseUpdate& update, optim::Stage stage, optim::Squares* out) const override;
  void update(std::span<const DenseUpdate> updates) const override;

  // A copy of `values` on the device, made once. They have no padding.
  template <class T>
  const T* constant(std::span<const T> values) const {
    return static_cast<const T*>(constant_bytes(std::as_bytes(values)));
  }

 private:
  void* scratch_bytes(Scratch which, size_t bytes) const;
  const void* constant_bytes(std::span<const std::byte> bytes) const;

  const int card_;
  const bool tf32_;
  unsigned most_blocks_ = 0;
  std::shared_ptr<CUstream_st> stream_;

  // These fill during a recording's rehearsal, since nothing may be allocated while it is captured.
  // Scratch that has been outgrown is kept, as earlier recordings point into it.
  mutable std::array<std::vector<Array<std::byte>>, 4> scratch_;
  mutable std::map<std::vector<std::byte>, Array<std::byte>> constants_;
  mutable std::shared_ptr<Blas> blas_;
  mutable std::shared_ptr<Dnn> dnn_;
};

}  // namespace flotilla::backend::cuda
