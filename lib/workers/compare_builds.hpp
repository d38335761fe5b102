#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "torchlap/core/seconds.hpp"
#include "torchlap/report/reporters.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// The two builds that `compare_builds` measures, and when it stops.
struct BuildComparison {
  /// The baseline: an executable built on `torchlap::main`. A name that is no file is looked for on
  /// `PATH`.
  std::filesystem::path old_executable{};
  /// The build under test, of the same kind.
  std::filesystem::path new_executable{};
  /// Given to both.
  std::vector<std::string> arguments{};
  /// Never have both in memory. The comparison is then unpaired.
  bool one_at_a_time = false;
  /// Restarts end once a slowdown of this share is ruled out or shown.
  double threshold = 0.05;
  /// The most times that each build is started for one cell. A verdict needs 7 or more.
  std::int64_t max_launches = 40;
  /// The longest that one call, or the load, may take.
  Seconds timeout{600};
  /// Receives what the executables print. A file that torchlap did not write is refused.
  std::filesystem::path log{};
  /// They get the progress and the results. With none, nothing is reported.
  Reporters reporters{};
};

/// Measures each cell of two builds in turn, restarting both again and again, and checks the new
/// one's outputs against the old one's. The results have the backends "old" and "new", and a
/// workload for each cell. Throws InputError if an executable cannot be started or refuses the
/// arguments. On Ctrl-C or SIGTERM it reports the launches that finished, and throws Stopped.
TORCHLAP_API Results compare_builds(const BuildComparison& comparison);

}  // namespace torchlap
