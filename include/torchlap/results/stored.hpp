#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// How alike the two runs of `compare_stored` must be.
struct StoredOptions {
  /// For a gate: refuse runs whose identities differ, and call a cell whose outputs changed
  /// `wrong`. Otherwise both are warnings.
  bool require_same_work = false;
  /// Keys of the identity that may differ, and "outputs" if those may.
  std::vector<std::string> ignored{};
};

/// Compares two stored runs, each a results.json or the JSON of Google Benchmark. Each of their
/// cells or benchmarks becomes a workload with the backends "old" and "new"; the side that lacks it
/// is `skipped`. The comparisons are unpaired, and two runs give estimates but no verdicts. The
/// warnings name what differs in the environments, and the errors are those of both runs.
/// Throws InputError if a file is neither, or the two have nothing in common.
TORCHLAP_API Results compare_stored(const std::filesystem::path& old_file,
                                    const std::filesystem::path& new_file,
                                    const StoredOptions& options = {});

}  // namespace torchlap
