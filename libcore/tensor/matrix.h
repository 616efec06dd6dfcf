#pragma once

#include <cstddef>

namespace flotilla {

// A view of floats in row-major order. It owns nothing.
template <class T>
struct MatrixView {
  T* data = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = columns;

  T* row(size_t index) const { return data + index * stride; }
  MatrixView slice(size_t first_column, size_t count) const {
    return {data + first_column, rows, count, stride};
  }
  operator MatrixView<const T>() const { return {data, rows, columns, stride}; }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace flotilla
