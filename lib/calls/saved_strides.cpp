#include "calls/saved_strides.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/strings.hpp"
#include "tensors/compare.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

/// The same values in memory with these strides. The gaps hold zeros.
at::Tensor with_strides(const at::Tensor& values, const std::vector<std::int64_t>& strides) {
  double extent = 1;
  for (std::int64_t dim = 0; dim < values.dim(); ++dim) {
    extent += static_cast<double>(values.size(dim) - 1) * static_cast<double>(strides[dim]);
  }
  if (extent * static_cast<double>(values.element_size()) >
      static_cast<double>(available_memory(values.device()))) {
    throw InputError(
        fmt::format("the strides {} need more memory than is free", fmt::join(strides, ":")));
  }
  at::Tensor view =
      values.new_zeros({static_cast<std::int64_t>(extent)}).as_strided(values.sizes(), strides);
  copy_into_view(view, values);
  if (!identical(view, values)) {
    throw InputError(
        fmt::format("the strides {} put different values in one place", fmt::join(strides, ":")));
  }
  return view;
}

}  // namespace

void copy_into_view(at::Tensor view, at::Tensor values) {
  for (std::int64_t dim = 0; dim < view.dim(); ++dim) {
    if (view.stride(dim) == 0) {
      view = view.narrow(dim, 0, 1);
      values = values.narrow(dim, 0, 1);
    }
  }
  view.copy_(values);
}

StoredMetadata strides_of(const NamedTensors& tensors) {
  StoredMetadata strides;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.is_contiguous()) {
      strides[name + "_strides"] = fmt::format("{}", fmt::join(tensor.strides(), ":"));
    }
  }
  return strides;
}

at::Tensor with_saved_strides(const at::Tensor& values, const StoredMetadata& settings,
                              const std::string& name) {
  const auto setting = settings.find(name + "_strides");
  if (setting == settings.end() || values.numel() == 0) {
    return values;
  }
  constexpr std::int64_t kMaxStride = std::int64_t{1} << 40U;
  std::vector<std::int64_t> strides;
  for (const std::string& part : split(setting->second, ':')) {
    const std::int64_t stride = parse_integer(part).value_or(-1);
    if (stride < 0 || stride > kMaxStride) {
      throw InputError(
          fmt::format("{} must be whole numbers from 0 to {}", setting->first, kMaxStride));
    }
    strides.push_back(stride);
  }
  if (std::ssize(strides) != values.dim()) {
    throw InputError(setting->first + " must have one value for each dimension");
  }
  return with_strides(values, strides);
}

}  // namespace torchlap::detail
