#include "core/quantities.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <span>

namespace torchlap::detail {
namespace {

std::string four_digits(double value) {
  const double size = std::abs(value);
  if (size == 0 || !std::isfinite(size) || size < 1e-4 || size >= 1e9) {
    return fmt::format("{:.4g}", value);
  }
  // 9.9996 is printed as 10.00, so the digits are counted after rounding.
  const int decimals = 3 - static_cast<int>(std::floor(std::log10(size * 1.00005)));
  return fmt::format("{:.{}f}", value, decimals < 0 ? 0 : decimals);
}

/// `value` is in the first of `units`, each of which is `step` times the one before.
std::string in_best_unit(double value, double step, std::span<const char* const> units) {
  std::size_t unit = 0;
  while (std::abs(value) * 1.00005 >= step && unit + 1 < units.size()) {
    value /= step;
    ++unit;
  }
  return four_digits(value) + units[unit];
}

}  // namespace

std::string format_number(double value) {
  return std::abs(value) < 1e6 ? four_digits(value)
                               : in_best_unit(value, 1000, std::array{"", "k", "M", "G", "T"});
}

std::string format_seconds(double seconds) {
  return seconds == 0 ? "0 s"
                      : in_best_unit(seconds * 1e9, 1000, std::array{" ns", " us", " ms", " s"});
}

std::string format_bytes(double bytes) {
  return std::abs(bytes) < 1024
             ? fmt::format("{:.0f} B", bytes)
             : in_best_unit(bytes, 1024, std::array{" B", " KiB", " MiB", " GiB", " TiB"});
}

std::string format_quantity(double value, std::string_view unit) {
  if (unit == "s") {
    return format_seconds(value);
  }
  if (unit == "bytes") {
    return format_bytes(value);
  }
  if (unit == "bytes/s") {
    return in_best_unit(value, 1000, std::array{" B/s", " kB/s", " MB/s", " GB/s", " TB/s"});
  }
  if (unit == "%") {
    return fmt::format("{:.1f}%", value);
  }
  if (unit.empty() && value == std::floor(value) && std::abs(value) < 1e9) {
    return fmt::format("{:.0f}", value);
  }
  return unit.empty() || unit == "1/s" ? format_number(value)
                                       : fmt::format("{} {}", format_number(value), unit);
}

std::string format_count(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace torchlap::detail
