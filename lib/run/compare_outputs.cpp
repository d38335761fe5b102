#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "torchlap/run/pipeline.hpp"

namespace torchlap {
namespace {

double rounding_unit(at::ScalarType dtype) {
  switch (dtype) {
    case at::kDouble:
      return std::numeric_limits<double>::epsilon();
    case at::kFloat:
      return std::numeric_limits<float>::epsilon();
    case at::kHalf:
      return 0x1p-10;
    case at::kBFloat16:
      return 0x1p-7;
    default:
      return at::isFloatingType(dtype) ? 0x1p-3 : 0;
  }
}

at::Tensor flat_values(const at::Tensor& tensor) {
  const at::Tensor real = tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor;
  return real.detach().to(at::kCPU, real.is_floating_point() ? at::kDouble : at::kLong).flatten();
}

std::optional<std::string> tensor_difference(const at::Tensor& output, const at::Tensor& expected,
                                             at::ScalarType dtype) {
  if (!output.defined() || !expected.defined()) {
    return output.defined() == expected.defined()
               ? std::nullopt
               : std::optional<std::string>("is defined on only one side");
  }
  if (output.sizes() != expected.sizes() || output.is_complex() != expected.is_complex()) {
    return c10::str("is ", output.scalar_type(), output.sizes(), ", and should be ",
                    expected.scalar_type(), expected.sizes());
  }
  const at::Tensor ours = flat_values(output);
  const at::Tensor theirs = flat_values(expected);
  const at::Tensor equal = ours.eq(theirs) | (ours.isnan() & theirs.isnan());
  if (equal.all().item<bool>()) {
    return std::nullopt;
  }
  if (!theirs.is_floating_point()) {
    const auto first = equal.logical_not().to(at::kByte).argmax().item<std::int64_t>();
    return fmt::format("differs in {} of {} values: element {} is {}, and should be {}",
                       equal.numel() - equal.sum().item<std::int64_t>(), equal.numel(), first,
                       ours[first].item<double>(), theirs[first].item<double>());
  }
  // The coarsest type on the way decides: a backend may compute in half precision on purpose.
  const double unit =
      std::max({rounding_unit(dtype), rounding_unit(c10::toRealValueType(output.scalar_type())),
                rounding_unit(c10::toRealValueType(expected.scalar_type()))});
  const double allowed = std::sqrt(unit) * theirs.nan_to_num(0, 0, 0).abs().max().item<double>();
  const at::Tensor error =
      (ours - theirs).abs().nan_to_num(std::numeric_limits<double>::max()).masked_fill(equal, 0);
  const auto worst = error.argmax().item<std::int64_t>();
  if (error[worst].item<double>() <= allowed) {
    return std::nullopt;
  }
  return fmt::format("differs: element {} is {:.6g}, and should be {:.6g} to within {:.2g}", worst,
                     ours[worst].item<double>(), theirs[worst].item<double>(), allowed);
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
    if (const auto difference = tensor_difference(output->second, tensor, dtype)) {
      return fmt::format("'{}' {}", name, *difference);
    }
  }
  return std::nullopt;
}

std::optional<std::string> Trial::check(const CheckContext& context) {
  return context.kernel_only ? std::nullopt
                             : compare_outputs(context.outputs, context.baseline, context.dtype);
}

}  // namespace torchlap
