#pragma once

/// \mainpage API reference
///
/// torchlap tells which way of running a libtorch model is faster, by how much, and whether it is
/// still right. A *backend* is one such way, a *workload* is one piece of work, and a *cell* is one
/// backend on one workload. `torchlap/torchlap.hpp` includes all that a study needs.
///
/// | To | Start at |
/// |---|---|
/// | Compare backends in your own process | \ref torchlap::Study |
/// | Write a benchmark executable | \ref torchlap::main |
/// | Give a model state, stages or its own check | \ref torchlap::Pipeline, \ref torchlap::Lap |
/// | Define a backend | \ref torchlap::Backend, \ref torchlap::attention::Kernel |
/// | Replace an operator or a layer | \ref torchlap::swap_operator, \ref torchlap::swap_layer |
/// | Test an attention kernel | \ref torchlap::attention::check_conformance |
/// | Read or report results | \ref torchlap::Results, \ref torchlap::Reporter |
/// | Guard a build | \ref torchlap::check_golden, \ref torchlap::compare_stored |
/// | Time a live server | \ref torchlap::Recorder |
/// | Use the reference models | \ref torchlap::models |
/// | Run under Google Benchmark or Catch2 | \ref torchlap::gbench, \ref torchlap::Conforms |

/// \namespace torchlap
/// Studies, timers, results and reports. Nothing in a `detail` namespace is API.

#include "torchlap/attention/scope.hpp"
#include "torchlap/calls/layer.hpp"
#include "torchlap/cli/main.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/report/reporters.hpp"
#include "torchlap/run/study.hpp"
#include "torchlap/run/swap.hpp"
#include "torchlap/timing/device.hpp"
#include "torchlap/version.hpp"
