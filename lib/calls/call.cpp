#include "calls/call.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include "calls/saved_strides.hpp"

namespace torchlap::detail {

void Inspection::add(const std::string& symptom, const std::optional<std::string>& cause) {
  if (cause) {
    fault = fmt::format("{}: {}; the relative RMS error is {:.3g}", *cause, symptom,
                        accuracy.value_or(Accuracy()).error);
  } else {
    excess = symptom;
  }
}

Tensors Call::tensors() const {
  Tensors all;
  for (CallInput& input : inputs()) {
    all.push_back(std::move(input.tensor));
  }
  return all;
}

Tensors Call::copy_of_inputs() const {
  Tensors copies = tensors();
  for (at::Tensor& tensor : copies) {
    tensor = tensor.clone();
  }
  return copies;
}

at::Tensor Call::rows_of(const at::Tensor& output, const at::Tensor& rows) const {
  return rows.defined() ? output.index_select(size().row_axis.value(), rows.to(output.device()))
                        : output;
}

void Call::save(const std::filesystem::path& file) const {
  NamedTensors named;
  for (const CallInput& input : inputs()) {
    named[input.name] = input.tensor;
  }
  StoredMetadata settings = strides_of(named);
  settings[kind()] = describe();
  write_safetensors(file, named, settings);
}

}  // namespace torchlap::detail
