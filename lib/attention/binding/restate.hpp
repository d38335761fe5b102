#pragma once

#include "attention/binding/signature.hpp"

namespace torchlap::attention::detail {

/// The same attention, said with only what the function has arguments for. `align` is what its
/// causal flag means. A dense problem may lose its last keys, where no query sees them, and its
/// mask is on its device. Throws Unsupported for what the arguments cannot say.
Problem restate(const Binding& binding, Causal align, Problem problem);

}  // namespace torchlap::attention::detail
