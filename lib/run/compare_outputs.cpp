#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "tensors/compare.hpp"
#include "tensors/dtypes.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap {
namespace {

at::Tensor real_values(const at::Tensor& tensor) {
  return (tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor).detach().cpu();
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
  const at::Tensor theirs = real_values(expected);
  // The coarsest type on the way decides: a backend may compute in half precision on purpose.
  const double epsilon =
      std::max({detail::epsilon_of(dtype), detail::epsilon_of(output.scalar_type()),
                detail::epsilon_of(expected.scalar_type())});
  const double allowed = std::sqrt(epsilon) * detail::largest_finite(theirs.to(at::kDouble));
  const auto worst = detail::find_mismatch(real_values(output), theirs, allowed);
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
