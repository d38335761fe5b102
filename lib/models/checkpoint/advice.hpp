#pragma once

#include <string_view>

namespace torchlap::models {

/// Ends the refusal of a sound checkpoint that the reference models cannot run.
inline constexpr std::string_view kExportAdvice =
    "To time such a model, export it from Python as a .pt2 package (torch.export and AOTInductor), "
    "and give that to 'torchlap module': see docs/reference/modules.md";

}  // namespace torchlap::models
