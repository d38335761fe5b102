#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "torchlap/run/study.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// A workload for each distinct case of a case file, named by its line; or one for a saved
/// attention call, FILE.safetensors.
/// Throws InputError with the file, line and cause.
TORCHLAP_API std::vector<Workload> read_cases(const std::filesystem::path& file);

/// Compares kernels on `cases`, whose names are case lines. A backend is an attention kernel,
/// `onednn`, `im2col`, `cudnn`, or a loaded `ns::op` with the schema of `convolution` or
/// `convolution_backward`. With none, it compares `native` with `math` or `im2col`. The default
/// budget is at most 2 s a case, and on a GPU the cache is cold by default. Throws InputError.
TORCHLAP_API Study kernel_study(std::vector<Workload> cases, std::vector<std::string> backends = {},
                                StudyOptions options = {});

}  // namespace torchlap
