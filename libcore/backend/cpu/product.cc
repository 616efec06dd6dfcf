// The product of floats, by oneDNN.
#include <oneapi/dnnl/dnnl.h>

#include "backend/cpu/kernels.h"
#include "base/error.h"

// Declared here because <omp.h> belongs to one compiler, and other tools cannot parse it.
extern "C" void omp_set_num_threads(int count);

namespace flotilla::backend::cpu {

void product(const Product& product) {
  // Lanes are the unit of parallelism. A product split over threads would also sum in another
  // order. OpenMP keeps this setting for each thread.
  omp_set_num_threads(1);
  const auto dim = [](size_t size) { return static_cast<dnnl_dim_t>(size); };
  const auto& [a, transpose_a, b, transpose_b, out, accumulate, sparse_a, precision] = product;
  const dnnl_status_t status =
      dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', dim(out.rows), dim(out.columns),
                 dim(transpose_a ? a.rows : a.columns), 1, a.data, dim(a.stride), b.data,
                 dim(b.stride), accumulate ? 1 : 0, out.data, dim(out.stride));
  if (status != dnnl_success) {
    throw Error("oneDNN failed with status {} on a product of {} by {}", static_cast<int>(status),
                out.rows, out.columns);
  }
}

}  // namespace flotilla::backend::cpu
