#pragma once

#include <filesystem>
#include <memory>

#include "torchlap/report/reporter.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// Adds a record for each cell that is `ok` to inference_metrics.json in `folder`. From all the
/// records it exports inference_metrics.csv, and draws optimization_comparison and
/// performance_over_time. Where one of those names holds an edited CSV or someone else's file, it
/// writes NAME-2 and says so on stderr. A run is never added twice, and several processes may add
/// at once. `end` throws InputError if the JSON file is damaged, and leaves it as it is.
TORCHLAP_API std::shared_ptr<Reporter> history_reporter(std::filesystem::path folder);

}  // namespace torchlap
