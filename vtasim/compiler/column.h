// A whole number for each row of a table, from an int64 array or from one number for them all.
#pragma once

#include <cstring>

#include "vtasim/_native/bindings.h"

namespace vtasim::compiler {

// It asks for the array's buffer itself, which takes a fraction of the time that `nb::ndarray` does.
class Column {
 public:
  Column(nb::handle values, size_t rows) {
    if (!PySequence_Check(values.ptr())) {
      number_ = nb::cast<int64_t>(values);
      return;
    }
    if (PyObject_GetBuffer(values.ptr(), &view_, PyBUF_RECORDS_RO)) throw nb::python_error();
    const bool is_int64 = view_.itemsize == sizeof number_ && std::strchr("lq", view_.format[0]);
    if (!is_int64 || view_.ndim != 1 || size_t(view_.shape[0]) != rows) {
      PyBuffer_Release(&view_);
      throw nb::type_error("a column must have an int64 for each row");
    }
    data_ = static_cast<const int64_t*>(view_.buf), stride_ = view_.strides[0] / view_.itemsize;
  }
  Column(const Column&) = delete;
  ~Column() { PyBuffer_Release(&view_); }

  int64_t operator[](size_t row) const { return data_[int64_t(row) * stride_]; }

 private:
  Py_buffer view_{};
  int64_t number_ = 0, stride_ = 0;
  const int64_t* data_ = &number_;
};

}  // namespace vtasim::compiler
