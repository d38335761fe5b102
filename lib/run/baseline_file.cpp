#include <torch/csrc/jit/serialization/pickle.h>

#include "core/files.hpp"
#include "run/check.hpp"

// The tuple (backend, {name: tensor}) as torch.save writes it.
namespace torchlap::detail {

void save_baseline(const Baseline& baseline, const std::filesystem::path& file) {
  c10::Dict<std::string, at::Tensor> tensors;
  for (const auto& [name, tensor] : baseline.outputs) {
    if (tensor.defined()) {
      tensors.insert(name, tensor);
    }
  }
  const std::vector<char> bytes =
      torch::jit::pickle_save(c10::ivalue::Tuple::create(baseline.backend, tensors));
  write_file(file, {bytes.data(), bytes.size()});
}

Baseline load_baseline(const std::filesystem::path& file) {
  const std::string bytes = read_bytes(file);
  const auto parts = torch::jit::pickle_load({bytes.begin(), bytes.end()}).toTuple();
  Baseline baseline{.backend = parts->elements().at(0).toStringRef()};
  for (const auto& entry : parts->elements().at(1).toGenericDict()) {
    baseline.outputs[entry.key().toStringRef()] = entry.value().toTensor();
  }
  return baseline;
}

}  // namespace torchlap::detail
