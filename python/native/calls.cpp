#include "calls.hpp"

#include <utility>

#include "torchlap/core/error.hpp"

namespace torchlap::python {
namespace {

thread_local bool interrupted = false;
thread_local std::string halted_for;

}  // namespace

Held hold(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            if (Py_IsInitialized() != 0) {
              const py::gil_scoped_acquire gil;
              delete held;
            }
          }};
}

py::object to_python(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return tensor.defined() && tensor.unsafeGetTensorImpl()->is_wrapped_number()
               ? to_python(tensor.item())
               : py::cast(tensor);
  }
  if (value.isList()) {
    py::tuple elements(value.toListRef().size());
    for (std::size_t i = 0; i < elements.size(); ++i) {
      elements[i] = to_python(value.toListRef()[i]);
    }
    return elements;
  }
  if (value.isBool()) {
    return py::bool_(value.toBool());
  }
  if (value.isInt()) {
    return py::int_(value.toInt());
  }
  if (value.isSymInt()) {
    return py::cast(value.toSymInt());
  }
  if (value.isDouble()) {
    return py::float_(value.toDouble());
  }
  if (value.isString()) {
    return py::str(value.toStringRef());
  }
  return value.isDevice() ? py::cast(value.toDevice()) : py::none();
}

void throw_as_cpp(const py::error_already_set& error) {
  // libtorch turns a kernel's Stopped into a RuntimeError.
  interrupted = interrupted || error.matches(PyExc_KeyboardInterrupt);
  if (interrupted) {
    throw Stopped();
  }
  const py::module_ errors = py::module_::import("torchlap._errors");
  if (error.matches(PyExc_NotImplementedError)) {
    throw Unsupported(errors.attr("message")(error.value()).cast<std::string>());
  }
  if (error.matches(errors.attr("InputError"))) {
    throw InputError(errors.attr("message")(error.value()).cast<std::string>());
  }
  const py::object trace = error.trace() ? error.trace() : py::none();
  throw Error(errors.attr("with_traceback")(error.value(), trace).cast<std::string>());
}

void without_gil(const std::function<void()>& work) {
  std::exception_ptr thrown;
  try {
    const py::gil_scoped_release released;
    work();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  halted_for.clear();
  if (std::exchange(interrupted, false)) {
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw py::error_already_set();
  }
  if (thrown) {
    std::rethrow_exception(thrown);
  }
}

void notice_signals() {
  try {
    with_gil([] {
      if (PyErr_CheckSignals() != 0) {
        throw py::error_already_set();
      }
    });
  } catch (const Error& error) {
    halt(error.what());
  }
}

void halt(std::string reason) { halted_for = std::move(reason); }

void throw_if_halted() {
  if (interrupted) {
    throw Stopped();
  }
  if (!halted_for.empty()) {
    throw Error(halted_for);
  }
}

}  // namespace torchlap::python
