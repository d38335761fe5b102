#include "torchlap/version.hpp"

#include <fmt/format.h>

namespace torchlap {

std::string version() {
  return fmt::format("{}.{}.{}", TORCHLAP_VERSION_MAJOR, TORCHLAP_VERSION_MINOR,
                     TORCHLAP_VERSION_PATCH);
}

}  // namespace torchlap
