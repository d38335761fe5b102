#pragma once

#include "calls.hpp"
#include "torchlap/run/study.hpp"

namespace torchlap::python {

/// From a `PipelineAdapter` of _pipeline.py.
std::shared_ptr<Pipeline> pipeline_of(py::object adapter);
/// From a function of `check_adapter` there.
Check check_of(py::object adapter);

}  // namespace torchlap::python
