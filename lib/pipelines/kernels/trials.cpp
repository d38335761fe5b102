#include "pipelines/kernels/trials.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {

Outputs KernelTrial::run(Lap& lap) {
  Outputs outputs = call(lap);
  lap.count("flops", flops_);
  lap.count("bytes", bytes_);
  return outputs;
}

void KernelTrial::probe(const ProbeContext& context) {
  CellResult& result = context.result;
  // A case may name its own.
  result.identity.set("dtype", dtype_name(context.outputs.at("output").scalar_type()));
  if (const auto rate = result.metric("flops_per_second")) {
    result.metrics["tflops_per_second"] = {*rate / 1e12, "TFLOP/s", Better::higher};
  }
  if (const auto rate = result.metric("bytes_per_second")) {
    result.metrics["gigabytes_per_second"] = {*rate / 1e9, "GB/s", Better::higher};
  }
  for (const auto& [name, text] : notes_) {
    result.notes[name] = text;
  }
}

void require_case_memory(double bytes, at::Device device) {
  const auto available = static_cast<double>(available_memory(device));
  if (bytes > available) {
    throw Unsupported(fmt::format("the case needs about {:.3g} GB, and {} has {:.3g} GB free",
                                  bytes / 1e9, device.str(), available / 1e9));
  }
}

at::Tensor case_tensor(at::IntArrayRef sizes, const Cell& cell, at::ScalarType dtype,
                       std::uint64_t index) {
  at::Generator generator = at::globalContext().defaultGenerator(cell.device).clone();
  generator.set_current_seed(cell.seed * 4 + index);
  return at::randn(sizes, generator, at::device(cell.device).dtype(at::kFloat)).to(dtype);
}

}  // namespace torchlap::detail
