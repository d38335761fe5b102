#pragma once

#include "attention/binding/bound_call.hpp"

namespace torchlap::attention::detail {

/// Moves `layout` and `align` from the parameters into a kernel of `bound_kernel`, whose layouts
/// then are its function's. `layout` also stays, for an argument of that name. Any other kernel
/// leaves them. Throws InputError for a bad value.
void take_parts(Kernel& kernel, Params& params);

/// Whether torchlap makes a whole mask for this call, only because the kernel has no causal flag.
bool gets_causality_as_mask(const Kernel& kernel, const Problem& problem);

/// Null unless the kernel is from `bound_kernel`.
const Binding* binding_of(const Kernel& kernel);

}  // namespace torchlap::attention::detail
