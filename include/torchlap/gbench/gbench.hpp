#pragma once

#include <string>
#include <utility>

#include "torchlap/cli/main.hpp"

#include "torchlap/export.hpp"

// This header does not include Google Benchmark's, so it brings none of its macros.

/// Studies as benchmarks of Google Benchmark, in the CMake target `torchlap::gbench`. Call these
/// functions before `benchmark::RunSpecifiedBenchmarks`.
namespace torchlap::gbench {

/// Registers each cell as STUDY/WORKLOAD/BACKEND, with manual time from the study's timer and its
/// metrics as counters. The pipeline is loaded once, when the first of them runs. A cell is checked
/// against the baseline first: a skipped one is a skip, and a wrong or failed one an error.
/// Throws InputError for a study that cannot run.
TORCHLAP_API void register_study(const Study& study);

/// The same for the factory of a `torchlap::main`, on a GPU if there is one.
TORCHLAP_API void register_study(const StudyFactory& make_study);

namespace detail {
TORCHLAP_API void register_only_cell(const Study& study);
}

/// Registers `run()` or `run(lap)` under `name`.
template <class Function>
void register_callable(std::string name, Function run, StudyOptions options = {}) {
  Study study(std::move(name), std::move(options));
  study.pipeline([run = std::move(run)](const Workload&, [[maybe_unused]] Lap& lap) mutable {
    if constexpr (std::invocable<Function&, Lap&>) {
      return run(lap);
    } else {
      return run();
    }
  });
  detail::register_only_cell(study);
}

}  // namespace torchlap::gbench
