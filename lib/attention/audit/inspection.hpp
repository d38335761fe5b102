#pragma once

#include "attention/audit/coverage.hpp"
#include "attention/choice.hpp"
#include "attention/reference.hpp"
#include "tensors/compare.hpp"

namespace torchlap::attention::detail {

/// A copy of all that the call may read. A paged cache can fill the device, so only its blocks.
Inputs copy_of_inputs(const Call& call);

/// What one call showed.
struct Inspection {
  /// What no tolerance excuses.
  std::optional<std::string> fault{};
  /// Set if there is only more error than rounding, or the tolerance, allows.
  std::optional<std::string> excess{};
  std::optional<torchlap::detail::Accuracy> accuracy{};
};

/// Holds `output`, which the kernel cannot write, against the reference. It may call the kernel
/// again.
Inspection inspect(const Call& call, const at::Tensor& output, const Scrutiny& scrutiny,
                   std::optional<double> tolerance);

}  // namespace torchlap::attention::detail
