#pragma once

// Marks a function that CUDA kernels call too.
#ifdef __CUDACC__
#define FLOTILLA_PORTABLE __host__ __device__
#else
#define FLOTILLA_PORTABLE
#endif

// Marks a loop whose turns are independent. It acts where the CPU's kernels are compiled.
#ifdef FLOTILLA_VECTORIZES
#define FLOTILLA_SIMD _Pragma("omp simd")
#else
#define FLOTILLA_SIMD
#endif
