#pragma once

#include "tensors/safetensors_file.hpp"

// safetensors keeps no strides, so a saved call has them as the setting NAME_strides.
namespace torchlap::detail {

/// That setting for each tensor that is not contiguous.
StoredMetadata strides_of(const NamedTensors& tensors);

/// As `view.copy_(values)`, also where the view repeats its memory with a stride of 0.
void copy_into_view(at::Tensor view, at::Tensor values);

/// The values of the tensor `name`, laid out as the settings say. Throws InputError with the cause.
at::Tensor with_saved_strides(const at::Tensor& values, const StoredMetadata& settings,
                              const std::string& name);

}  // namespace torchlap::detail
