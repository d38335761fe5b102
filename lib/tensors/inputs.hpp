#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>

#include "tensors/array.hpp"
#include "tensors/safetensors_file.hpp"

namespace torchlap::detail {

/// Its element type is null for a dtype that specs cannot name.
ArrayType array_type_of(const at::Tensor& tensor);

/// The tensor that a spec describes, on the CPU. With no value it is drawn from `seed`: floats are
/// normal, and whole numbers lie from 0 to below `limit`, unless there is only one, which is 0.
/// File names start at `folder`. Throws InputError that quotes the spec.
at::Tensor make_input(const std::string& spec, const std::filesystem::path& folder,
                      std::uint64_t seed, std::int64_t limit = 1);

}  // namespace torchlap::detail
