#pragma once

#include <filesystem>

#include "torchlap/attention/problem.hpp"

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// Writes a call's problem, tensors and strides as safetensors, and makes the file's folder. If the
/// path ends in ".safetensors", it is then a case for conformance and for kernel sweeps. Of a paged
/// cache, only the blocks in the table are kept. Throws InputError for tensors that are not the
/// problem's, and Error if the file cannot be written.
TORCHLAP_API void save_call(const std::filesystem::path& path, const Problem& problem,
                            const at::Tensor& query, const at::Tensor& key,
                            const at::Tensor& value);

}  // namespace torchlap::attention
