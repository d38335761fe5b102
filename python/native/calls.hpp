#pragma once

#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include <functional>
#include <memory>
#include <string>

// Calls between the library, which runs without the GIL, and Python.
namespace torchlap::python {

/// A Python object that any thread may copy and destroy without the GIL.
using Held = std::shared_ptr<py::object>;
Held hold(py::object object);

/// Tensors, numbers, text, devices and lists of those. Anything else is None.
py::object to_python(const c10::IValue& value);

/// Stopped for Ctrl-C, Unsupported for NotImplementedError, InputError for its namesake, and else
/// Error with the traceback.
[[noreturn]] void throw_as_cpp(const py::error_already_set& error);

/// Runs `work` with the GIL. No Python exception gets out.
template <class Work>
auto with_gil(const Work& work) {
  const py::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const py::error_already_set& error) {
    throw_as_cpp(error);
  }
}

/// Runs the library's `work` without the GIL. Raises KeyboardInterrupt if Ctrl-C stopped it.
void without_gil(const std::function<void()>& work);

/// Runs Python's signal handlers. A Ctrl-C is kept for `throw_if_halted`.
void notice_signals();
/// From now on this thread's work fails with this reason.
void halt(std::string reason);
/// After Ctrl-C or `halt`, even if the pipeline or the library caught the exception.
void throw_if_halted();

}  // namespace torchlap::python
