#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>

#include "pipelines/inputs/array.hpp"

namespace torchlap::detail {

at::ScalarType scalar_type_of(const ElementType& type);
/// Its element type is null for a dtype that specs cannot name.
ArrayType array_type_of(const at::Tensor& tensor);

/// The tensor that a spec describes, on the CPU. Floats with no value are drawn from `seed`, and
/// integers are 0. File names start at `folder`. Throws InputError that quotes the spec.
at::Tensor make_input(const std::string& spec, const std::filesystem::path& folder,
                      std::uint64_t seed);

using NamedTensors = std::map<std::string, at::Tensor>;

/// A safetensors file's tensors as they are stored, on the CPU. Throws InputError.
NamedTensors read_parameters(const std::filesystem::path& file);

}  // namespace torchlap::detail
