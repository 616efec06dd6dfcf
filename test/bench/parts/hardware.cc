// What the cores and the memory can do.
#include <oneapi/dnnl/dnnl.h>

#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/prefetch.h"
#include "base/team.h"
#include "parts.h"
#include "tensor/buffer.h"
#include "timing.h"

extern "C" void omp_set_num_threads(int count);

namespace flotilla::bench {
namespace {

// A hidden layer's product, from the cache.
double product_flops(char transpose_b) {
  constexpr dnnl_dim_t kRows = 512;
  constexpr dnnl_dim_t kSide = 400;
  omp_set_num_threads(1);
  Buffer<float> a(kRows * kSide);
  Buffer<float> b(kSide * kSide);
  Buffer<float> out(kRows * kSide);
  for (Buffer<float>* each : {&a, &b}) {
    for (size_t i = 0; i < each->size(); ++i) each->data()[i] = unit_interval(draw(1, i)) - 0.5;
  }
  const double seconds = median_seconds(500, [&](size_t /*turn*/) {
    invariant(dnnl_sgemm('N', transpose_b, kRows, kSide, kSide, 1, a.data(), kSide, b.data(), kSide,
                         0, out.data(), kSide) == dnnl_success);
  });
  return 2.0 * kRows * kSide * kSide / seconds;
}

}  // namespace

// On all cores at once, in the quicker of two forms.
Figures products() {
  Team team(usable_cores().size(), "products");
  std::vector<double> flops(team.size());
  double best = 0;
  for (const char form : {'N', 'T'}) {
    team.run([&](size_t member) { flops[member] = product_flops(form); });
    best = std::max(best, std::accumulate(flops.begin(), flops.end(), 0.0));
  }
  return {{"flops", best}};
}

// Random rows of 64 bytes from 1 GiB, on one core, with huge pages and prefetching.
Figures gather() {
  constexpr size_t kRows = 1 << 24;
  constexpr size_t kAhead = 32;
  Buffer<float> table;
  table.reset_to_zeros(kRows * kWidth);
  Buffer<float> out(kKeys * kWidth);
  const auto row = [&](size_t number) { return table.data() + mix(number) % kRows * kWidth; };
  const double seconds = median_seconds(2000, [&](size_t turn) {
    for (size_t i = 0; i < kKeys; ++i) {
      prefetch(row(turn * kKeys + i + kAhead));
      std::copy_n(row(turn * kKeys + i), kWidth, out.data() + i * kWidth);
    }
  });
  return {{"rows_per_second", kKeys / seconds}};
}

}  // namespace flotilla::bench
