#pragma once

#include <ATen/record_function.h>

namespace torchlap::detail {

/// `call.inputs()`, for a callback that an operator's start calls. Without NDEBUG, that function
/// asserts a flag that a release libtorch never sets, so this file alone is compiled with it.
c10::ArrayRef<const c10::IValue> operands_of(const at::RecordFunction& call);

}  // namespace torchlap::detail
