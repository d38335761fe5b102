#include "bindings.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/version.hpp"

namespace torchlap::python {
namespace {

void raise_as(const char* type, const char* message) {
  const py::object text = py::bytes(message).attr("decode")("utf-8", "backslashreplace");
  PyErr_SetObject(py::module_::import("torchlap._errors").attr(type).ptr(), text.ptr());
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const InputError& error) {
    raise_as("InputError", error.what());
  } catch (const Error& error) {
    raise_as("Error", error.what());
  } catch (const c10::Error& error) {
    raise_as("Error", error.what_without_backtrace());
  }
}

}  // namespace

PYBIND11_MODULE(_native, native) {
  py::register_local_exception_translator(translate);
  native.def("version", version);
  bind_params(native);
  bind_backends(native);
  bind_swaps(native);
  bind_conformance(native);
  bind_lap(native);
  bind_layers(native);
  bind_pipeline(native);
  bind_results(native);
  bind_options(native);
  bind_study(native);
  bind_main(native);
}

}  // namespace torchlap::python
