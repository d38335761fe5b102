#pragma once

#include <filesystem>
#include <memory>

#include "torchlap/report/reporter.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// Adds a record for each cell that is `ok` to inference_metrics.json and inference_metrics.csv in
/// `folder`, and draws optimization_comparison and performance_over_time from all the records.
/// A run is never added twice, and several processes may add at once. `end` throws InputError if
/// one of the files is damaged, and leaves that file as it is.
TORCHLAP_API std::shared_ptr<Reporter> history_reporter(std::filesystem::path folder);

}  // namespace torchlap
