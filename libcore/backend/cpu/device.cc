#include "backend/device.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#include "backend/cpu/kernels.h"
#include "tensor/buffer.h"

namespace flotilla::backend {
namespace {

constexpr size_t kWide = 32;  // Rows of fewer floats fill too few vectors to be worth special care.

// Runs a kernel with denormal numbers taken as zero. The state of a weight whose gradient stays
// zero decays through that range, where some processors are a hundred times slower.
template <class Kernel, class... Args>
auto flushed(Kernel kernel, const Args&... args) {
#if defined(__SSE2__)
  constexpr unsigned kFlushInputsAndResults = 0x8040;
  struct Mode {
    Mode() { _mm_setcsr(saved | kFlushInputsAndResults); }
    ~Mode() { _mm_setcsr(saved); }
    unsigned saved = _mm_getcsr();
  } const mode;
#endif
  return kernel(args...);
}

ConstMatrix rounded(Precision precision, ConstMatrix from, Buffer<float>& room) {
  room.reset(from.rows * from.columns);
  cpu::round_to(precision, from, room.data());
  return {room.data(), from.rows, from.columns};
}

// A product with a vector would spend longer on rounding than it could gain.
void any_product(Product product) {
  const bool is_wide = product.out.columns >= kWide;
  const bool has_vector = std::min({product.a.rows, product.a.columns, product.out.columns}) == 1;
  if (product.precision == Precision::kBf16 && has_vector) product.precision = Precision::kFloat;
  if (product.precision == Precision::kBf16 && is_wide && cpu::has_bf16())
    return cpu::bf16_product(product);
  if (product.precision != Precision::kFloat) {
    thread_local std::array<Buffer<float>, 2> rooms;
    product.a = rounded(product.precision, product.a, rooms[0]);
    product.b = rounded(product.precision, product.b, rooms[1]);
  }
  product.sparse_a&& is_wide ? cpu::sparse_product(product) : cpu::product(product);
}

class CpuDevice final : public HostDevice {
 public:
  bool is_host() const override { return true; }
  std::shared_ptr<void> allocate(size_t bytes, Side /*side*/,
                                 std::string_view /*what*/) const override {
    const auto buffer = std::make_shared<Buffer<std::byte>>();
    buffer->reset_to_zeros(bytes);
    return {buffer, buffer->data()};
  }
  void transfer(void* to, const void* from, size_t bytes) const override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void set(Mark& /*mark*/) const override {}
  void follow(const Mark& /*mark*/) const override {}
  void wait(const Mark& /*mark*/) const override {}
  void finish() const override {}
  void replay(Recording& /*recording*/, const std::function<void()>& work) const override {
    work();
  }
  std::unique_ptr<Device> make_queue() const override { return std::make_unique<CpuDevice>(); }
  size_t padded(size_t width) const override {
    return width < kWide ? width : (width + 15) / 16 * 16;
  }

  bool has_bf16() const override { return cpu::has_bf16(); }

  void product(const Product& product) const override { flushed(any_product, product); }
  void products(const Product& first, size_t count) const override {
    flushed(cpu::products, first, count);
  }
  void convolve(const Convolution& convolution) const override {
    flushed(cpu::convolve, convolution);
  }
  void evaluate(const Formula& formula, const Operands& operands) const override {
    flushed(cpu::evaluate, formula, operands);
  }
  void run(const Kernel& kernel) const override { flushed(cpu::run, kernel); }
  void zero(Matrix out) const override {
    for (size_t r = 0; r < out.rows; ++r) std::fill_n(out.row(r), out.columns, 0.0F);
  }
  void copy(ConstMatrix from, Matrix out) const override {
    for (size_t r = 0; r < out.rows; ++r) std::copy_n(from.row(r), out.columns, out.row(r));
  }
  void add(ConstMatrix from, Matrix out) const override { flushed(cpu::add, from, out); }
  void add_rows(std::span<const RowPair> rows, size_t width) const override {
    flushed(cpu::add_rows, rows, width);
  }
  bool all_finite(std::span<const float> values) const override {
    return flushed(cpu::all_finite, values);
  }
  void check_finite(std::span<const float> values, uint32_t* veto) const override {
    if (!all_finite(values)) std::atomic_ref<uint32_t>(*veto).store(1);
  }
  void activate(Activation activation, const float* bias, Matrix y) const override {
    flushed(cpu::activate, activation, bias, y);
  }
  void activate_backward(Activation activation, ConstMatrix y, Matrix dy,
                         float* d_bias) const override {
    flushed(cpu::activate_backward, activation, y, dy, d_bias);
  }
  void sort_cells(const Cells& /*cells*/, size_t /*count*/) const override {}
  void gather(const Lookup& lookup, const float* rows, Matrix out) const override {
    flushed(cpu::gather, lookup, rows, out);
  }
  void scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows) const override {
    flushed(cpu::scatter, lookup, d_out, d_rows);
  }
  void pair_products(ConstMatrix x, size_t dim, Matrix out) const override {
    flushed(cpu::pair_products, x, dim, out);
  }
  void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out,
                              Matrix dx) const override {
    flushed(cpu::pair_products_backward, x, dim, d_out, dx);
  }
  void loss(Loss loss, ConstMatrix outputs, const Truth& truth, double* sum,
            Matrix d_outputs) const override {
    *sum = (truth.adds ? *sum : 0) + flushed(cpu::loss, loss, outputs, truth, d_outputs);
  }
  void initialize(const Initializer& initializer, uint64_t seed, uint64_t id,
                  std::span<float> values) const override {
    cpu::initialize(initializer, seed, id, values);
  }
  void measure(const DenseUpdate& update, optim::Stage stage, optim::Squares* out) const override {
    flushed(cpu::measure, update, stage, out);
  }
  void measure_rows(const optim::Update& update, const Segment& segment,
                    std::span<const RowPair> rows, optim::Sums& sums, size_t slot) const override {
    flushed(cpu::measure_rows, update, segment, rows, &sums, slot);
  }
  void update(std::span<const DenseUpdate> updates) const override {
    flushed([&] { std::ranges::for_each(updates, cpu::update); });
  }
  void take_largest(std::span<float> values, float* companions,
                    std::span<Entry> out) const override {
    cpu::take_largest(values, companions, out);
  }
  void update_rows(const optim::Update& update, const Segment& segment,
                   std::span<const RowPair> rows) const override {
    flushed(cpu::update_rows, update, segment, rows);
  }
};

}  // namespace

const HostDevice& cpu_device() {
  static const CpuDevice device;
  return device;
}

}  // namespace flotilla::backend
