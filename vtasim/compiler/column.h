// A whole number for each row of a table, from an int64 array or from one number for them all.
#pragma once

#include <stdexcept>

#include "vtasim/_native/bindings.h"

namespace vtasim::compiler {

class Column {
 public:
  Column(nb::handle values, size_t rows) {
    if (!PySequence_Check(values.ptr())) {
      number_ = nb::cast<int64_t>(values);
      return;
    }
    array_ = nb::cast<Array>(values);
    if (array_.shape(0) != rows) throw std::logic_error("the columns of a table differ in length");
    data_ = array_.data(), stride_ = array_.stride(0);
  }
  Column(const Column&) = delete;

  int64_t operator[](size_t row) const { return data_[int64_t(row) * stride_]; }

 private:
  using Array = nb::ndarray<const int64_t, nb::ndim<1>, nb::device::cpu>;

  Array array_;
  int64_t number_ = 0, stride_ = 0;
  const int64_t* data_ = &number_;
};

}  // namespace vtasim::compiler
