#pragma once

#include "torchlap/timing/lap.hpp"

namespace torchlap::detail {

/// How many times the usual limits hold where rounding has had a whole model to grow in, and
/// another check has looked closer.
inline constexpr double kWideLimits = 3;

/// As `compare_outputs`, with each limit so many times as wide.
std::optional<std::string> output_difference(const Outputs& outputs, const Outputs& expected,
                                             at::ScalarType dtype, double width = 1);

/// Those of the `outputs` whose names are among `names`.
Outputs named_as(Outputs outputs, const Outputs& names);

/// Whether whole numbers or text differ, in value or in length.
bool tokens_differ(const Outputs& outputs, const Outputs& expected);

}  // namespace torchlap::detail
