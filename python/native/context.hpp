#pragma once

#include "calls.hpp"
#include "torchlap/run/backend.hpp"

namespace torchlap::python {

/// Enters a context manager, which is left when the result is destroyed. Needs the GIL.
std::shared_ptr<void> enter(const py::object& manager);

/// An Override that enters the context manager which `make` gives.
Override context_override(py::function make, bool changes_operators, bool changes_values);

}  // namespace torchlap::python
