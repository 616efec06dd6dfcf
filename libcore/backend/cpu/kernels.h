// The CPU's kernels; backend/device.h says what each does. Call them through `cpu_device()`, which
// sets the floating-point mode that they rely on.
#pragma once

#include "backend/device.h"
#include "backend/formula.h"

namespace flotilla::backend::cpu {

// product.cc
void product(const Product& product);

// primitives.cc
bool has_bf16();
void bf16_product(const Product& product);
void convolve(const Convolution& convolution);

// rounding.cc. Both write rows that have no gaps.
void narrow_to_bf16(ConstMatrix from, uint16_t* to);
void round_to(Precision precision, ConstMatrix from, float* to);

// formula.cc
void evaluate(const Formula& formula, const Operands& operands);

// small.cc
void products(const Product& first, size_t count);
void run(const Kernel& kernel);

// largest.cc
void take_largest(std::span<float> values, float* companions, std::span<Entry> out);

// sparse_product.cc
void sparse_product(const Product& product);

// layers.cc
void add(ConstMatrix from, Matrix out);
void add_rows(std::span<const RowPair> rows, size_t width);
bool all_finite(std::span<const float> values);
void activate(Activation activation, const float* bias, Matrix y);
void activate_backward(Activation activation, ConstMatrix y, Matrix dy, float* d_bias);
void gather(const Lookup& lookup, const float* rows, Matrix out);
void scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows);
void pair_products(ConstMatrix x, size_t dim, Matrix out);
void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out, Matrix dx);

// loss.cc
double loss(Loss loss, ConstMatrix outputs, const Truth& truth, Matrix d_outputs);

// update.cc
void initialize(const Initializer& initializer, uint64_t seed, uint64_t id,
                std::span<float> values);
void measure(const DenseUpdate& dense, optim::Stage stage, optim::Squares* out);
void measure_rows(const optim::Update& update, const Segment& segment,
                  std::span<const RowPair> rows, optim::Sums* sums, size_t slot);
void update(const DenseUpdate& dense);
void update_rows(const optim::Update& update, const Segment& segment,
                 std::span<const RowPair> rows);

}  // namespace flotilla::backend::cpu
