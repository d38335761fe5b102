#pragma once

#include "attention/call.hpp"
#include "attention/reference.hpp"
#include "checks/shortcuts.hpp"

// A few keys of padding among a thousand can move the output less than rounding does. So the values
// that a query cannot see are changed, which must change nothing.
namespace torchlap::attention::detail {

using torchlap::detail::kHugeValue;

/// Bool, broadcast to the values: the keys that `mask` hides from every query and head. Nothing if
/// there are none, or `mask` is undefined.
std::optional<at::Tensor> hidden_by(const at::Tensor& mask, const Problem& problem);

/// The call's inputs, with huge values for the keys that its mask hides from every query. Nothing
/// if there are none.
std::optional<Inputs> with_huge_hidden_values(const Call& call);

/// For a lossy kernel, whose scales a huge value would spoil. It says so if values within the usual
/// range pull the output of a query that cannot see them their way.
std::optional<std::string> hidden_values_pull(const Call& call);

}  // namespace torchlap::attention::detail
