#pragma once

#include "calls.hpp"

// Each adds its part to torchlap._native, which _native.pyi describes.
namespace torchlap::python {

void bind_backends(py::module_& native);
void bind_conformance(py::module_& native);
void bind_lap(py::module_& native);
void bind_layers(py::module_& native);
void bind_main(py::module_& native);
void bind_options(py::module_& native);
void bind_params(py::module_& native);
void bind_pipeline(py::module_& native);
void bind_results(py::module_& native);
void bind_study(py::module_& native);
void bind_swaps(py::module_& native);

}  // namespace torchlap::python
