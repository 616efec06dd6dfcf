#pragma once

#include <concepts>
#include <cstddef>

#include "base/portable.h"

namespace flotilla {

// A view of floats in row-major order. It owns nothing.
template <class T>
struct MatrixView {
  T* data = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = columns;

  FLOTILLA_PORTABLE T* row(size_t index) const { return data + index * stride; }
  MatrixView slice(size_t first_column, size_t count) const {
    return {data + first_column, rows, count, stride};
  }
  template <std::same_as<const T> Constant>
  operator MatrixView<Constant>() const {
    return {data, rows, columns, stride};
  }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace flotilla
