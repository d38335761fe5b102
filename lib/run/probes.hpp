#pragma once

#include <filesystem>

#include "run/bound_cell.hpp"
#include "timing/roofline.hpp"
#include "torchlap/run/study.hpp"

// Untimed runs of a cell that has its times. Each adds to `result`.
namespace torchlap::detail {

struct ProbeSetup {
  const StudyOptions& options;
  /// The study's own, without the backend's parameters.
  const Workload& workload;
  Ceilings& ceilings;
  /// Null if the device has no sensors.
  DeviceMonitor* monitor;
  bool is_baseline;
  bool checked;
};

/// Checks the cell again, and adds its identity and every figure but the profiler's. Throws
/// WrongResult.
void probe_cell(BoundCell& cell, const ProbeSetup& setup, CellResult& result);

// The backend must be in force for the rest.

/// Attention's share of a run. With a file, adds the calls to it as kernel cases.
void probe_attention(BoundCell& cell, const std::filesystem::path& case_file, CellResult& result);

/// Saves a run's attention call of this number, from 1, as FOLDER/WORKLOAD.NUMBER.safetensors.
void save_attention_call(BoundCell& cell, std::int64_t number, const std::filesystem::path& folder,
                         CellResult& result);

/// Records the clock after a sample, and whether it was low enough to drop the sample for.
void note_clock(const DeviceClock& clock, Sample& sample);

/// Kernel launches on a GPU. With a folder, writes a trace and a table of the top operators.
void probe_profile(BoundCell& cell, const std::filesystem::path& trace_folder, CellResult& result);

/// Capturing cases replaces their file, and a slip of the hand must not cost a model, prompts or a
/// script. Throws InputError if the file holds anything but attention cases.
void require_only_cases_in(const std::filesystem::path& file);

}  // namespace torchlap::detail
