#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>

#include "core/json.hpp"

// The file is described in docs/reference/formats.md.
namespace torchlap::detail {

inline constexpr int kGoldenFormat = 1;

/// The metrics besides time, which an entry stores under their own names.
inline constexpr std::array kGoldenCounts{"dispatch_count", "code_bytes", "weight_bytes",
                                          "peak_memory_bytes"};

/// The document, with every key and value checked. Throws InputError with the place and cause.
/// `devices_from_iree` gives the "devices" for a file in IREE's form, which is refused without it.
Json read_golden_file(const std::filesystem::path& path,
                      const std::function<Json(const Json&)>& devices_from_iree = {});

}  // namespace torchlap::detail
