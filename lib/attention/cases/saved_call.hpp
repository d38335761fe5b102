#pragma once

#include "attention/reference.hpp"
#include "torchlap/attention/saved_call.hpp"

namespace torchlap::attention::detail {

struct SavedCall {
  Problem problem;
  Inputs inputs;
};

/// Reads what `save_call` wrote, or any file with a query, a key and a value. Throws InputError
/// that names the file.
SavedCall load_call(const std::filesystem::path& path, at::Device device);

}  // namespace torchlap::attention::detail
