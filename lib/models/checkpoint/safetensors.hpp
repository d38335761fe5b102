#pragma once

#include "core/safetensors.hpp"

namespace torchlap::models {

using detail::kMaxHeaderBytes;
using detail::parse_safetensors_header;
using detail::safetensors_header_size;
using detail::StoredTensor;

}  // namespace torchlap::models
