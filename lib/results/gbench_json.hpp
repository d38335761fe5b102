#pragma once

#include "core/json.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// What `--benchmark_out` wrote, as a cell a benchmark with the real time of each repetition as a
/// sample, and the context as the environment. Throws InputError.
Results results_from_gbench(const Json& document, const std::string& source);

}  // namespace torchlap::detail
