#pragma once

#include <filesystem>

#include "run/bound_cell.hpp"

// Untimed runs of a cell that has its times. Each adds to `result`, with the backend in force.
namespace torchlap::detail {

/// Peak memory, the dtype at work, attention outside the kernel and, on the CPU, operator calls.
/// Returns that run's outputs.
Outputs probe_resources(BoundCell& cell, CellResult& result);

/// Attention's share of a run. With a file, adds the calls to it as kernel cases.
void probe_attention(BoundCell& cell, c10::Stream stream, const std::filesystem::path& case_file,
                     CellResult& result);

/// Saves a run's attention call of this number, from 1, as FOLDER/WORKLOAD.NUMBER.safetensors.
void save_attention_call(BoundCell& cell, std::int64_t number, const std::filesystem::path& folder,
                         CellResult& result);

/// Records the clock after a sample, and whether it was low enough to drop the sample for.
void note_clock(const DeviceClock& clock, Sample& sample);

/// Clocks, temperature, utilisation, other processes, and energy per image or token.
void probe_device(BoundCell& cell, DeviceMonitor& monitor, CellResult& result);

/// Kernel launches on a GPU. With a folder, writes a trace and a table of the top operators.
void probe_profile(BoundCell& cell, const std::filesystem::path& trace_folder, CellResult& result);

void warn_if_launch_bound(CellResult& result);

/// Capturing cases replaces their file, and a slip of the hand must not cost a model, prompts or a
/// script. Throws InputError if the file holds anything but attention cases.
void require_only_cases_in(const std::filesystem::path& file);

}  // namespace torchlap::detail
