#pragma once

#include <filesystem>

#include "run/bound_cell.hpp"

// Untimed runs of a cell that has its times. Each adds to `result`, with the backend in force.
namespace torchlap::detail {

/// Peak memory and, on the CPU, operator calls. Returns that run's outputs.
Outputs probe_resources(BoundCell& cell, CellResult& result);

/// Attention's share of a run. With a file, adds the calls to it as kernel cases.
void probe_attention(BoundCell& cell, c10::Stream stream, const std::filesystem::path& case_file,
                     CellResult& result);

/// Saves the attention calls that the options name.
void save_calls(BoundCell& cell, const StudyOptions& options, CellResult& result);
/// Where one of a cell's calls is saved.
std::filesystem::path call_file(const std::filesystem::path& folder, const CellResult& result,
                                const std::string& which);

/// Clocks, temperature, utilisation, other processes, and energy per image or token.
void probe_device(BoundCell& cell, DeviceMonitor& monitor, CellResult& result);

/// Kernel launches on a GPU. With a folder, writes a trace and a table of the top operators.
void probe_profile(BoundCell& cell, const std::filesystem::path& trace_folder, CellResult& result);

void warn_if_launch_bound(CellResult& result);

}  // namespace torchlap::detail
