// Convolutions, and products in bf16, by oneDNN's primitives. It is the one file that knows
// oneDNN's version.
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "backend/cpu/kernels.h"
#include "base/error.h"
#include "tensor/buffer.h"

extern "C" void omp_set_num_threads(int count);

namespace flotilla::backend::cpu {
namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;
using Pass = Convolution::Pass;

const dnnl::engine& engine() {
  static const dnnl::engine& cpu = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr made;
  made.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return made;
}

// Only a backward pass has a hint.
template <class Primitive, class... Hint>
auto describer(const dnnl::primitive_attr& settings, const Hint&... hint) {
  return [=](const auto&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), arguments..., hint..., settings);
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), settings,
                                              engine(), hint...);
#endif
  };
}

// A primitive with its arguments. Each is brought to the layout that it wants, if need be.
class Plan {
 public:
  // Two that are read, and one that is written.
  using Arguments = std::array<std::pair<int, memory::desc>, 3>;

  Plan(const dnnl::primitive_desc& chosen, const Arguments& arguments) : primitive_(chosen) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& [name, ours] = arguments[i];
      const memory::desc theirs = chosen.query_md(dnnl::query::exec_arg_md, name);
      given_[i] = {ours, engine(), nullptr};
      used_[i] = ours == theirs ? given_[i] : memory(theirs, engine(), nullptr);
      if (ours != theirs)
        reorders_[i] =
            i == kWritten ? dnnl::reorder(used_[i], given_[i]) : dnnl::reorder(given_[i], used_[i]);
      arguments_[name] = used_[i];
    }
    arguments_[DNNL_ARG_SCRATCHPAD] = used_.back() = {chosen.scratchpad_desc(), engine(), nullptr};
  }

  void run(const void* a, const void* b, void* out) {
    thread_local dnnl::stream stream(engine());
    thread_local std::array<Buffer<std::byte>, 4> rooms;
    const std::array<const void*, 3> data{a, b, out};
    for (size_t i = 0; i < used_.size(); ++i) {
      if (i < data.size()) given_[i].set_data_handle(const_cast<void*>(data[i]));
      if (i < data.size() && !reorders_[i]) continue;
      rooms[i].reset(used_[i].get_desc().get_size());
      used_[i].set_data_handle(rooms[i].data());
      if (i < kWritten) reorders_[i].execute(stream, given_[i], used_[i]);
    }
    primitive_.execute(stream, arguments_);
    if (reorders_[kWritten]) reorders_[kWritten].execute(stream, used_[kWritten], given_[kWritten]);
  }

 private:
  static constexpr size_t kWritten = 2;

  dnnl::primitive primitive_;
  std::array<memory, 3> given_;
  std::array<memory, 4> used_;  // And the scratchpad.
  std::array<dnnl::reorder, 3> reorders_;
  std::unordered_map<int, memory> arguments_;
};

// Each thread has its own plans, and runs them alone.
template <class Key, class Make>
void run_plan(const Key& key, const Make& make, const void* a, const void* b, void* out) try {
  constexpr size_t kMostPlans = 1024;
  thread_local std::map<Key, Plan> plans;
  omp_set_num_threads(1);
  auto found = plans.find(key);
  if (found == plans.end()) {
    if (plans.size() == kMostPlans) plans.clear();
    found = plans.emplace(key, make()).first;
  }
  found->second.run(a, b, out);
} catch (const dnnl::error& error) {
  throw Error("oneDNN failed: {}", error.what());
}

template <class... Sizes>
memory::dims dims(Sizes... sizes) {
  return {static_cast<memory::dim>(sizes)...};
}

// They last until the next call for that side.
const uint16_t* narrowed(ConstMatrix from, size_t side) {
  thread_local std::array<Buffer<uint16_t>, 2> rooms;
  rooms.at(side).reset(from.rows * from.columns);
  narrow_to_bf16(from, rooms[side].data());
  return rooms[side].data();
}

Plan plan_product(const Product& p) {
  const auto factor = [](ConstMatrix m, bool transposed) {
    return transposed ? memory::desc(dims(m.columns, m.rows), Type::bf16, Tag::ba)
                      : memory::desc(dims(m.rows, m.columns), Type::bf16, Tag::ab);
  };
  const memory::desc a = factor(p.a, p.transpose_a);
  const memory::desc b = factor(p.b, p.transpose_b);
  const memory::desc out(dims(p.out.rows, p.out.columns), Type::f32, dims(p.out.stride, 1));
  dnnl::post_ops after;
  if (p.accumulate) after.append_sum();
  dnnl::primitive_attr settings = attributes();
  settings.set_post_ops(after);
  return {describer<dnnl::matmul>(settings)(a, b, out),
          {{{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, out}}}};
}

// What is read has the given type, and what is written is floats.
Plan plan_convolution(const Convolution& c, Type type) {
  const auto& [down, across, channels] = c.window;
  const auto type_of = [&](Pass writer) { return c.pass == writer ? Type::f32 : type; };
  const memory::dims sizes = c.groups == 1 ? dims(c.filters, channels, down.size, across.size)
                                           : dims(c.groups, c.filters / c.groups,
                                                  channels / c.groups, down.size, across.size);
  const memory::dims x_sizes = dims(c.examples, channels, down.length, across.length);
  const memory::dims y_sizes = dims(c.examples, c.filters, down.outputs(), across.outputs());
  const memory::desc x(x_sizes, type_of(Pass::kImages), Tag::nhwc);
  const memory::desc y(y_sizes, type_of(Pass::kForward), Tag::nhwc);
  const memory::desc w(sizes, type_of(Pass::kWeights), c.groups == 1 ? Tag::ohwi : Tag::gohwi);
  const memory::desc any_w(sizes, type_of(Pass::kWeights), Tag::any);
  const memory::dims strides = dims(down.stride, across.stride);
  const memory::dims padding = dims(down.padding, across.padding);
  const auto direct = dnnl::algorithm::convolution_direct;

  const auto forward = describer<dnnl::convolution_forward>(attributes())(
      dnnl::prop_kind::forward_training, direct, memory::desc(x_sizes, type, Tag::nhwc),
      memory::desc(sizes, type, Tag::any), y, strides, padding, padding);
  if (c.pass == Pass::kForward)
    return {forward, {{{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, w}, {DNNL_ARG_DST, y}}}};
  if (c.pass == Pass::kImages) {
    return {describer<dnnl::convolution_backward_data>(attributes(), forward)(
                direct, x, any_w, y, strides, padding, padding),
            {{{DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_WEIGHTS, w}, {DNNL_ARG_DIFF_SRC, x}}}};
  }
  return {describer<dnnl::convolution_backward_weights>(attributes(), forward)(
              direct, x, any_w, y, strides, padding, padding),
          {{{DNNL_ARG_SRC, x}, {DNNL_ARG_DIFF_DST, y}, {DNNL_ARG_DIFF_WEIGHTS, w}}}};
}

}  // namespace

bool has_bf16() {
  constexpr auto kWanted = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_bf16);
  static const bool has = (dnnl_get_effective_cpu_isa() & kWanted) == kWanted;
  return has;
}

void bf16_product(const Product& p) {
  const std::tuple key(p.a.rows, p.a.columns, p.transpose_a, p.b.rows, p.b.columns, p.transpose_b,
                       p.out.stride, p.accumulate);
  run_plan(
      key, [&] { return plan_product(p); }, narrowed(p.a, 0), narrowed(p.b, 1), p.out.data);
}

void convolve(const Convolution& c) {
  thread_local std::array<Buffer<float>, 3> rooms;
  const std::array<size_t, 3> floats = c.floats();
  const bool is_narrow = c.precision == Precision::kBf16 && has_bf16();
  const auto factor = [&](const float* values, size_t side) -> const void* {
    if (c.precision == Precision::kFloat) return values;
    if (is_narrow) return narrowed({values, 1, floats[side]}, side);
    rooms[side].reset(floats[side]);
    round_to(c.precision, {values, 1, floats[side]}, rooms[side].data());
    return rooms[side].data();
  };
  if (c.accumulate) rooms[2].reset(floats[2]);
  run_plan(
      c.key(), [&] { return plan_convolution(c, is_narrow ? Type::bf16 : Type::f32); },
      factor(c.a, 0), factor(c.b, 1), c.accumulate ? rooms[2].data() : c.out);
  if (c.accumulate) add({rooms[2].data(), 1, floats[2]}, {c.out, 1, floats[2]});
}

}  // namespace flotilla::backend::cpu
