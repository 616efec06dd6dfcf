#pragma once

// Marks a function that CUDA kernels call too.
#ifdef __CUDACC__
#define FLOTILLA_PORTABLE __host__ __device__
#else
#define FLOTILLA_PORTABLE
#endif
