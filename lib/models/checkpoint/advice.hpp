#pragma once

#include <string_view>

namespace torchlap::models {

/// Ends the refusal of a sound checkpoint that the reference models cannot run.
inline constexpr std::string_view kExportAdvice =
    "To time such a model, run it as it is with the Python package (docs/python.md), or export it "
    "as a .pt2 package and give that to 'torchlap module' (docs/reference/modules.md)";

}  // namespace torchlap::models
