// Runs formulas and the portable kernels.
#include "backend/formula.h"

#include "backend/cuda/launch.cuh"
#include "backend/kernel.h"

namespace flotilla::backend::cuda {
namespace {

// A thread takes one place of the period, in every so many periods.
struct Sweep {
  const Instruction* code = nullptr;
  size_t fixed = 0;
  size_t count = 0;
  Operands operands;
  size_t strands = 0;     // The threads that share a place.
  float* sums = nullptr;  // For each target, strand and place.
};

// A NaN stays a NaN, so that a run that diverges is noticed.
__device__ float computed(Code code, float a, float b) {
  switch (code) {
    case Code::kAdd:
      return a + b;
    case Code::kSubtract:
      return a - b;
    case Code::kMultiply:
      return a * b;
    case Code::kDivide:
      return a / b;
    case Code::kGate:
      return a > 0 ? b : 0;
    case Code::kRelu:
      return a < 0 ? 0 : a;
    case Code::kSigmoid:
      return 1 / (1 + expf(-a));
    case Code::kTanh:
      return tanhf(a);
    case Code::kExp:
      return expf(a);
    case Code::kLog:
      return logf(a);
    default:
      return sqrtf(a);
  }
}

__device__ void perform(const Operands& o, Instruction own, size_t row, size_t column,
                        const float* results, float& result) {
  if (own.code == Code::kMatrix || own.code == Code::kVector) {
    result = o.sources[own.operand].data[row * o.sources[own.operand].stride + column];
  } else if (own.code == Code::kNoise) {
    result = noise(o.keys[row], own.constant, static_cast<uint32_t>(column));
  } else if (own.code < Code::kVector) {
    result = own.code == Code::kScalar ? o.scalar : own.constant;
  } else if (own.code == Code::kSum) {
    result += results[own.a];
  } else if (own.code != Code::kStore) {
    result = computed(own.code, results[own.a], results[own.b]);
  } else if (const Operands::Target target = o.targets[own.operand]; target.data != nullptr) {
    float& out = target.data[row * target.stride + column];
    out = target.adds ? out + results[own.a] : results[own.a];
  }
}

__global__ void sweep_periods(const __grid_constant__ Sweep sweep) {
  const Operands& o = sweep.operands;
  const size_t in_row = o.columns / o.period;
  const size_t threads = sweep.strands * o.period;
  float results[kMostInstructions];  // NOLINT(modernize-avoid-c-arrays)
  for (size_t thread = size_t{blockIdx.x} * blockDim.x + threadIdx.x; thread < threads;
       thread += size_t{gridDim.x} * blockDim.x) {
    const size_t place = thread % o.period;
    for (size_t i = 0; i < sweep.count; ++i) {
      results[i] = 0;
      if (i < sweep.fixed) perform(o, sweep.code[i], 0, place, results, results[i]);
    }
    for (size_t period = thread / o.period; period < o.rows * in_row; period += sweep.strands) {
      for (size_t i = sweep.fixed; i < sweep.count; ++i)
        perform(o, sweep.code[i], period / in_row, period % in_row * o.period + place, results,
                results[i]);
    }
    for (size_t i = sweep.fixed; i < sweep.count; ++i) {
      if (sweep.code[i].code == Code::kSum)
        sweep.sums[sweep.code[i].operand * threads + thread] = results[i];
    }
  }
}

template <class Body>
struct EachLane {
  __device__ void operator()(size_t item, size_t lane) const { body(item, lane, lane + 1); }

  Body body;
};

}  // namespace

// The number of strands follows from the sizes alone, and so does the order of the sums.
void CudaDevice::evaluate(const Formula& formula, const Operands& operands) const {
  constexpr size_t kThreads = 1 << 18;
  constexpr size_t kMostSummedStrands = 2048;
  const size_t period = operands.period;
  const size_t periods = operands.rows * operands.columns / period;
  if (periods == 0) return;
  const size_t strands = std::min({periods, std::max<size_t>(1, kThreads / period),
                                   formula.sums ? kMostSummedStrands : periods});
  const size_t threads = strands * period;
  float* sums = formula.sums ? scratch<float>(Scratch::kFirst, kMostOperands * threads) : nullptr;
  launch(*this, sweep_periods, (threads + kBlockThreads - 1) / kBlockThreads,
         Sweep{constant<Instruction>(formula.code), formula.fixed, formula.code.size(), operands,
               strands, sums});
  for (const Instruction own : formula.code) {
    float* totals = operands.targets[own.operand].data;
    if (own.code == Code::kSum && totals != nullptr)
      sum_columns({sums + own.operand * threads, strands, period}, totals);
  }
}

void CudaDevice::run(const Kernel& kernel) const {
  std::visit(
      [&]<class Body>(const Body& body) {
        for_each(*this, kernel.items, kernel.lanes, EachLane<Body>{body});
      },
      kernel.body);
}

}  // namespace flotilla::backend::cuda
