#pragma once

#include <string>
#include <string_view>
#include <vector>

// MIOpenDriver's command lines, alone or as MIOpen logs them.
namespace torchlap::detail {

/// Whether the line has the driver's name, an operation and a flag.
bool is_miopen_line(std::string_view line);

/// The words of the ckProfiler line for each direction that such a line asks for. Throws InputError
/// with the cause alone.
std::vector<std::vector<std::string>> miopen_cases(std::string_view line);

}  // namespace torchlap::detail
