#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "checks/loss.hpp"
#include "tensors/compare.hpp"
#include "tensors/dtypes.hpp"
#include "tensors/quality.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap {
namespace {

using detail::holds_pixels;
using detail::real_values;

/// The offset is left out of the comparison, but costs each logit a rounding at its own size.
std::optional<std::string> logit_difference(const at::Tensor& output, const at::Tensor& expected,
                                            double epsilon) {
  const at::Tensor ours = detail::without_offset(output);
  const at::Tensor theirs = detail::without_offset(expected);
  const double allowed = std::sqrt(epsilon) * detail::largest_finite(theirs) +
                         2 * epsilon * detail::largest_finite(expected);
  if (const auto worst = detail::find_mismatch(ours, theirs, allowed)) {
    return fmt::format(
        "differs: less its row's mean, element {} is {:.6g}, and should be {:.6g} to within {:.2g}",
        worst->index, worst->actual, worst->expected, allowed);
  }
  // Few logits are far from the mean, so a fault that moves them all a little shows only here.
  const auto lengths = [](const at::Tensor& rows) {
    return rows.to(at::kDouble).nan_to_num(0, 0, 0).norm(2, -1).flatten();
  };
  // Rounding two right rows sets them up to 0.41 epsilon of their length apart.
  const at::Tensor limits =
      at::hypot(1.5 * std::sqrt(epsilon) * lengths(theirs), 0.7 * epsilon * lengths(expected));
  const at::Tensor excess = (lengths(ours - theirs) / limits).nan_to_num(0);
  if (const auto worst = excess.max().item<double>(); worst > 1) {
    return fmt::format("differs throughout row {}, by {:.2g} times what rounding explains",
                       excess.argmax().item<std::int64_t>(), worst);
  }
  return std::nullopt;
}

/// The least change in a float can round to another byte.
std::optional<std::string> pixel_difference(const at::Tensor& output, const at::Tensor& expected,
                                            double epsilon) {
  const double allowed = std::ceil(255 * std::sqrt(epsilon));
  const auto worst = detail::find_mismatch(output.to(at::kFloat), expected.to(at::kFloat), allowed);
  if (!worst) {
    return std::nullopt;
  }
  return fmt::format("differs: element {} is {}, and should be {} to within {}", worst->index,
                     worst->actual, worst->expected, allowed);
}

std::optional<std::string> tensor_difference(const std::string& name, const at::Tensor& output,
                                             const at::Tensor& expected, at::ScalarType dtype) {
  if (!output.defined() || !expected.defined()) {
    return output.defined() == expected.defined()
               ? std::nullopt
               : std::optional<std::string>("is defined on only one side");
  }
  if (output.sizes() != expected.sizes() || output.is_complex() != expected.is_complex()) {
    return c10::str("is ", output.scalar_type(), output.sizes(), ", and should be ",
                    expected.scalar_type(), expected.sizes());
  }
  const at::Tensor theirs = real_values(expected);
  // The coarsest type on the way decides: a backend may compute in half precision on purpose.
  const double epsilon =
      std::max({detail::epsilon_of(dtype), detail::epsilon_of(output.scalar_type()),
                detail::epsilon_of(expected.scalar_type())});
  const at::Tensor ours = real_values(output);
  if (detail::are_equal(ours, theirs)) {
    return std::nullopt;
  }
  if (detail::holds_logits(name, output) && detail::holds_logits(name, expected)) {
    return logit_difference(ours, theirs, epsilon);
  }
  if (holds_pixels(name, output) && holds_pixels(name, expected)) {
    return pixel_difference(ours, theirs, epsilon);
  }
  const double allowed = std::sqrt(epsilon) * detail::largest_finite(theirs.to(at::kDouble));
  const auto worst = detail::find_mismatch(ours, theirs, allowed);
  if (!worst) {
    return std::nullopt;
  }
  if (!theirs.is_floating_point()) {
    return fmt::format("differs in {} of {} values: element {} is {}, and should be {}",
                       worst->count, theirs.numel(), worst->index, worst->actual, worst->expected);
  }
  return fmt::format("differs: element {} is {:.6g}, and should be {:.6g} to within {:.2g}",
                     worst->index, worst->actual, worst->expected, allowed);
}

}  // namespace

std::optional<std::string> compare_outputs(const Outputs& outputs, const Outputs& expected,
                                           at::ScalarType dtype) {
  for (const auto& [name, tensor] : outputs) {
    if (!expected.contains(name)) {
      return fmt::format("'{}' is an output that should not be there", name);
    }
  }
  for (const auto& [name, tensor] : expected) {
    const auto output = outputs.find(name);
    if (output == outputs.end()) {
      return fmt::format("'{}' is missing from the outputs", name);
    }
    if (const auto difference = tensor_difference(name, output->second, tensor, dtype)) {
      return fmt::format("'{}' {}", name, *difference);
    }
  }
  return std::nullopt;
}

std::optional<std::string> CheckContext::compare(const Outputs& actual, const Outputs& expected,
                                                 at::ScalarType precision) const {
  const std::optional<detail::Loss> loss = detail::measure_loss(actual, expected);
  if (loss && metrics != nullptr) {
    *metrics = loss->metrics();
  }
  if (tolerance && loss && (kernel_only || (loss->is_all && loss->accuracy.error <= *tolerance))) {
    return std::nullopt;
  }
  auto difference =
      compare_outputs(actual, expected, detail::coarser(precision, part_dtype).value());
  if (!difference || !loss || !loss->is_all || !std::isfinite(loss->accuracy.error)) {
    return difference;
  }
  return fmt::format("{}; {}", *difference, detail::error_text(loss->accuracy.error, tolerance));
}

}  // namespace torchlap
