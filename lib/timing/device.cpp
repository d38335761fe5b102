#include "torchlap/timing/device.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include "core/strings.hpp"
#include "tensors/dtypes.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap {

c10::Device parse_device(const std::string& name) {
  const std::string lower = detail::lowercase(name);
  if (lower == "auto") {
    return detail::resolve_device(detail::cuda_absence().empty() ? c10::kCUDA : c10::kCPU);
  }
  try {
    return detail::resolve_device(c10::Device(lower));
  } catch (const c10::Error&) {
    throw InputError(fmt::format("'{}' is not a device; use auto, cpu, cuda or cuda:N", name));
  }
}

c10::ScalarType parse_dtype(const std::string& name) {
  if (const auto* type = detail::element_type_named(name);
      type != nullptr && type->is_study_dtype()) {
    return type->dtype;
  }
  throw InputError(fmt::format("'{}' is not a dtype; use fp32, fp16, bf16 or fp64", name));
}

std::string dtype_name(c10::ScalarType dtype) {
  const auto* type = detail::find_element_type(dtype);
  return std::string(type != nullptr && type->is_study_dtype() ? type->name : c10::toString(dtype));
}

c10::ScalarType default_dtype(c10::Device device) {
  return device.is_cpu() ? c10::kFloat : c10::kBFloat16;
}

std::string device_name(c10::Device device) {
  return detail::ops_for(device).name(detail::resolve_device(device));
}

std::int64_t available_memory(c10::Device device) {
  return detail::ops_for(device).available_memory(detail::resolve_device(device));
}

void synchronize(c10::Device device) {
  if (!device.is_cpu()) {
    const c10::impl::VirtualGuardImpl impl(device.type());
    impl.synchronizeDevice(device.has_index() ? device.index() : impl.getDevice().index());
  }
}

bool supports_graphs(c10::Device device) { return detail::ops_for(device).supports_graphs(); }

std::unique_ptr<Graph> capture_graph(c10::Device device, const std::function<void()>& work) {
  return graph_capturer(device)(work);
}

GraphCapturer graph_capturer(c10::Device device, const std::vector<at::Generator>& generators) {
  return detail::ops_for(device).capturer(detail::resolve_device(device), generators);
}

}  // namespace torchlap
