#include "report/charts/raster.hpp"

#include <cairo.h>
#include <fmt/format.h>

#include <memory>
#include <vector>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {

std::string encode_png(std::span<const std::uint8_t> rgb, int width, int height) {
  if (width < 1 || height < 1 || rgb.size() != std::size_t{3} * width * height) {
    throw Error(fmt::format("{} bytes are not an image of {}x{}", rgb.size(), width, height));
  }
  std::vector<std::uint32_t> pixels(rgb.size() / 3);
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    pixels[i] =
        std::uint32_t{rgb[3 * i]} << 16U | std::uint32_t{rgb[3 * i + 1]} << 8U | rgb[3 * i + 2];
  }
  const std::unique_ptr<cairo_surface_t, decltype(&cairo_surface_destroy)> surface(
      cairo_image_surface_create_for_data(reinterpret_cast<unsigned char*>(pixels.data()),
                                          CAIRO_FORMAT_RGB24, width, height, 4 * width),
      cairo_surface_destroy);

  std::string png;
  const auto append = [](void* to, const unsigned char* bytes, unsigned count) {
    static_cast<std::string*>(to)->append(reinterpret_cast<const char*>(bytes), count);
    return CAIRO_STATUS_SUCCESS;
  };
  const cairo_status_t status = cairo_surface_write_to_png_stream(surface.get(), append, &png);
  if (status != CAIRO_STATUS_SUCCESS) {
    throw Error(fmt::format("cannot encode a PNG: {}", cairo_status_to_string(status)));
  }
  return png;
}

}  // namespace torchlap::detail
