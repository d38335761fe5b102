#pragma once

#include "core/json.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// What `--benchmark_out` wrote, as a cell a benchmark with the real time of each repetition as a
/// sample, and the context as the environment. Throws InputError.
Results results_from_gbench(const Json& document, const std::string& source);

/// The run as Google Benchmark would have written it: one benchmark WORKLOAD/BACKEND for each cell
/// that is `ok`, with its median time.
std::string to_gbench_json(const Results& results);

}  // namespace torchlap::detail
