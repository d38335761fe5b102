#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// Settings of `check_golden` and `update_golden`.
struct GoldenOptions {
  /// A time may be so many times its golden, where its entry has no tolerance of its own.
  /// `update_golden` stores a value other than the default in such entries.
  double tolerance = 1.1;
  /// Whether `update_golden` makes the entries hold the mean time, and not the median.
  bool mean = false;
  /// The name that the file keeps the goldens under, in place of that of the results' device.
  std::string device_key{};
  /// Whether `update_golden` turns off the entries' limit on time, as for runners of unlike speed.
  bool no_time = false;
};

/// One value held against its golden, or one fault that fails the gate by itself.
struct GoldenCheck {
  /// Of the cell that was checked. Empty for a fault of the whole run.
  std::string workload{};
  /// Of that cell, and empty when `workload` is.
  std::string backend{};
  /// "median_time", "mean_time", "error", "dispatch_count", "code_bytes", "weight_bytes" or
  /// "peak_memory_bytes"; "outputs", which has no values; for a fault, "status" or "identity".
  std::string metric{};
  /// What the results have: seconds, relative RMS error, calls or bytes. Missing if they have none.
  std::optional<double> current{};
  /// What the file holds, in the unit of `current`. Missing for a fault.
  std::optional<double> golden{};
  /// The most that `current` may be: `golden` times its tolerance.
  std::optional<double> limit{};
  /// True if `current` was measured and is within `limit`, or the outputs are the golden's.
  bool passed = false;
  /// Why it failed.
  std::string message{};
};

/// The outcome of `check_golden`.
struct TORCHLAP_API GoldenReport {
  /// The name that the results have.
  std::string study{};
  /// The name that the goldens were looked up under: the device's, or `GoldenOptions::device_key`.
  std::string device{};
  /// Those that passed too.
  std::vector<GoldenCheck> checks{};
  /// What the gate did not check, and what its counts count.
  std::vector<std::string> notes{};

  /// True if something was checked and nothing failed.
  bool passed() const;
  /// A line for each failed check.
  std::vector<std::string> failures() const;
};

/// Evaluates every check that the file holds for the results' device. A golden with no result, a
/// golden of other work, a cell that failed or is pending, and a file with nothing for the device
/// are failed checks.
/// A file in IREE's form is held against results of one cell.
/// Throws InputError if the file cannot be read or is not a golden file.
TORCHLAP_API GoldenReport check_golden(const Results& results, const std::filesystem::path& file,
                                       const GoldenOptions& options = {});

/// Stores the values of every cell that is `ok` as the goldens of the results' device. Other
/// devices, other entries, tolerances and notes stay. Throws InputError for a damaged file, and
/// Error if the run did not succeed; the file is then unchanged.
TORCHLAP_API void update_golden(const Results& results, const std::filesystem::path& file,
                                const GoldenOptions& options = {});

}  // namespace torchlap
