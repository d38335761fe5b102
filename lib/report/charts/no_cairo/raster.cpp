#include "report/charts/raster.hpp"

#include "torchlap/core/error.hpp"

namespace torchlap::detail {

std::string encode_png(std::span<const std::uint8_t> /*rgb*/, int /*width*/, int /*height*/) {
  throw Error("cannot encode a PNG: this torchlap was built without Cairo");
}

}  // namespace torchlap::detail
