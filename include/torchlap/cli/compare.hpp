#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "torchlap/core/seconds.hpp"
#include "torchlap/report/reporters.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

struct BuildComparison {
  /// Executables built on `torchlap::main`.
  std::filesystem::path old_executable{};
  std::filesystem::path new_executable{};
  /// Given to both.
  std::vector<std::string> arguments{};
  /// Never have both in memory. The comparison is then unpaired.
  bool one_at_a_time = false;
  /// Restarts end once a slowdown of this share is ruled out or shown.
  double threshold = 0.05;
  std::int64_t max_launches = 40;
  /// For one call, or the load.
  Seconds timeout{600};
  /// Receives what the executables print.
  std::filesystem::path log{};
  Reporters reporters{};
};

/// Measures each cell of two builds in turn, restarting both again and again, and checks the new
/// one's outputs against the old one's. The results have the backends "old" and "new", and a
/// workload for each cell. Throws InputError if an executable cannot be started or refuses the
/// arguments.
TORCHLAP_API Results compare_builds(const BuildComparison& comparison);

}  // namespace torchlap
