// Each pass is one matrix product for each image and group. Its patches have a row for each output
// pixel, with the inputs under the filter there.
#include "libraries/convolve.h"

#include <algorithm>

#include "libraries/numbers.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

constexpr int64_t kInPadding = -1;

// Transposes each of the matrices that lie one after another in `values`.
void transpose_each(std::vector<float>& values, size_t rows, size_t columns) {
  const std::vector<float> old = values;
  for (size_t first = 0; first < old.size(); first += rows * columns) {
    for (size_t i = 0; i < rows * columns; ++i) {
      values[first + i % columns * rows + i / columns] = old[first + i];
    }
  }
}

// For each output pixel and each tap of the filter, the input pixel that it reads.
std::vector<int64_t> pixels_under_taps(const Convolution& convolution) {
  const auto& [x, w, y] = convolution.tensors;
  const Window& window = convolution.window;
  const auto place = [](const Sweep& sweep, int64_t output, int64_t tap) {
    return output * sweep.stride - sweep.padding + tap * sweep.dilation;
  };
  const int64_t taps = w.h * w.w;
  std::vector<int64_t> pixels(y.h * y.w * taps);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t output = i / taps, tap = window.flips ? taps - 1 - i % taps : i % taps;
    const int64_t row = place(window.down, output / y.w, tap / w.w);
    const int64_t column = place(window.across, output % y.w, tap % w.w);
    const bool inside = row >= 0 && row < x.h && column >= 0 && column < x.w;
    pixels[i] = inside ? row * x.w + column : kInPadding;
  }
  return pixels;
}

class Convolver {
 public:
  Convolver(const Convolution& convolution, float alpha)
      : convolution_(convolution),
        alpha_(alpha),
        sources_(pixels_under_taps(convolution)),
        patches_(sources_.size() * convolution.tensors[kFilter].c) {}

  // Each pointer is to the group's first channel or filter.
  void add_group(float* image, float* filters, float* outputs) {
    const auto& [x, w, y] = convolution_.tensors;
    const size_t pixels = y.h * y.w, depth = w.h * w.w * w.c, channels = y.c;
    const size_t count = w.n / convolution_.window.groups;
    std::ranges::fill(patches_, 0.0F);
    if (convolution_.written == kInput) {
      add_product(pixels, depth, count, alpha_, {outputs, channels}, {filters, depth},
                  patches_.data(), depth);
      return for_each_tap(image, [](float& input, float patch) { input += patch; });
    }
    for_each_tap(image, [](float input, float& patch) { patch = input; });
    if (convolution_.written == kOutput) {
      add_product(pixels, count, depth, alpha_, {patches_.data(), depth}, {filters, depth, true},
                  outputs, channels);
    } else {
      add_product(count, depth, pixels, alpha_, {outputs, channels, true}, {patches_.data(), depth},
                  filters, depth);
    }
  }

  // Where a loop of sums starts. Backward algorithm 0 adds in another order each time.
  size_t first_of(size_t count) const {
    return convolution_.algorithm == 0 && convolution_.written != kOutput ? draw() % count : 0;
  }

 private:
  template <class Visit>
  void for_each_tap(float* image, const Visit& visit) {
    const int64_t step = convolution_.tensors[kInput].c, channels = convolution_.tensors[kFilter].c;
    const auto run = [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        if (sources_[i] == kInPadding) continue;
        float* input = image + sources_[i] * step;
        float* patch = patches_.data() + i * channels;
        for (int64_t c = 0; c < channels; ++c) visit(input[c], patch[c]);
      }
    };
    const size_t first = first_of(sources_.size());
    run(first, sources_.size());
    run(0, first);
  }

  const Convolution& convolution_;
  float alpha_;
  std::vector<int64_t> sources_;
  std::vector<float> patches_;
};

}  // namespace

std::vector<float> read_images(const Images& images, const void* data) {
  std::vector<float> values(images.count());
  widen(images.type, data, values.size(), values.data());
  if (images.format == CUDNN_TENSOR_NCHW) transpose_each(values, images.c, images.h * images.w);
  return values;
}

void write_images(const Images& images, std::vector<float> values, void* data) {
  if (images.format == CUDNN_TENSOR_NCHW) transpose_each(values, images.h * images.w, images.c);
  narrow(images.type, values.data(), values.size(), data);
}

void convolve(const Convolution& convolution, const ConvolutionOperands& operands) {
  const auto& [x, w, y] = convolution.tensors;
  const Role written = convolution.written;
  std::array<std::vector<float>, 3> values;
  for (const Role role : {kInput, kFilter, kOutput}) {
    if (role == written && operands.beta == 0) {
      values[role].resize(convolution.tensors[role].count());
      continue;
    }
    values[role] = read_images(convolution.tensors[role], operands.data[role]);
    if (role == written) {
      for (float& value : values[role]) value *= operands.beta;
    } else if (x.type == CUDA_R_32F && convolution.window.math != CUDNN_FMA_MATH) {
      round_to_tf32(values[role]);
    }
  }

  Convolver convolver(convolution, operands.alpha);
  const int64_t groups = convolution.window.groups, first = convolver.first_of(x.n);
  for (int64_t i = 0; i < x.n; ++i) {
    const int64_t image = (first + i) % x.n;
    for (int64_t group = 0; group < groups; ++group) {
      convolver.add_group(&values[kInput][image * x.h * x.w * x.c + group * w.c],
                          &values[kFilter][group * (w.count() / groups)],
                          &values[kOutput][image * y.h * y.w * y.c + group * (y.c / groups)]);
    }
  }
  write_images(convolution.tensors[written], std::move(values[written]), operands.result);
}

}  // namespace stand_in
