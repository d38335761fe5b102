#include "report/charts/drawing.hpp"

namespace torchlap::detail {

bool can_draw_png() { return false; }

std::optional<std::string> to_png(const Drawing& /*drawing*/) { return std::nullopt; }

}  // namespace torchlap::detail
