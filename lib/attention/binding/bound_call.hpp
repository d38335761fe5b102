#pragma once

#include "attention/binding/signature.hpp"

namespace torchlap::attention::detail {

struct BoundFunction {
  Binding binding;
  Invoke invoke;
};

/// Plans a problem that is in a layout that the function takes. `align` is what its causal flag
/// means. Throws Unsupported for what it has no argument for.
Attend plan_bound_call(const std::shared_ptr<const BoundFunction>& function, Causal align,
                       const Problem& problem);

}  // namespace torchlap::attention::detail
