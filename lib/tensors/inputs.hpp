#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>

#include "tensors/array.hpp"
#include "tensors/safetensors_file.hpp"

namespace torchlap::detail {

/// Its element type is null for a dtype that specs cannot name.
ArrayType array_type_of(const at::Tensor& tensor);

/// The tensor that a spec describes, on the CPU. Floats with no value are drawn from `seed`, and
/// integers are 0. File names start at `folder`. Throws InputError that quotes the spec.
at::Tensor make_input(const std::string& spec, const std::filesystem::path& folder,
                      std::uint64_t seed);

}  // namespace torchlap::detail
