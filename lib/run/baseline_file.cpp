#include <torch/csrc/jit/serialization/pickle.h>

#include "core/files.hpp"
#include "run/check.hpp"

// A Baseline's fields in their order, as torch.save writes a tuple.
namespace torchlap::detail {
namespace {

using TensorDict = c10::Dict<std::string, at::Tensor>;

template <class NamedTensors>
TensorDict to_dict(const NamedTensors& tensors) {
  TensorDict dict;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.defined()) {
      dict.insert(name, tensor);
    }
  }
  return dict;
}

template <class NamedTensors>
NamedTensors from_dict(const c10::IValue& dict) {
  NamedTensors tensors;
  for (const auto& entry : dict.toGenericDict()) {
    tensors.insert(tensors.end(), {entry.key().toStringRef(), entry.value().toTensor()});
  }
  return tensors;
}

}  // namespace

void save_baseline(const Baseline& baseline, const std::filesystem::path& file) {
  std::vector<c10::IValue> calls;
  calls.reserve(baseline.layers.calls.size());
  for (const auto& [key, call] : baseline.layers.calls) {
    calls.emplace_back(c10::ivalue::Tuple::create(
        key, to_dict(call.inputs), to_dict(call.outputs), call.first, call.end, call.epsilon,
        call.is_opened, call.used_tf32, call.follows_tf32));
  }
  const std::vector<char> bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(
      baseline.backend, to_dict(baseline.outputs), baseline.precision, baseline.repeats,
      baseline.ran_dropout, c10::ivalue::Tuple::create(std::move(calls)),
      baseline.layers.outermost_calls, baseline.layers.steps));
  write_file(file, {bytes.data(), bytes.size()});
}

Baseline load_baseline(const std::filesystem::path& file) {
  const std::string bytes = read_bytes(file);
  const auto stored = torch::jit::pickle_load({bytes.begin(), bytes.end()}).toTuple();
  const auto& fields = stored->elements();
  Baseline baseline{fields.at(0).toStringRef(),
                    from_dict<Outputs>(fields.at(1)),
                    fields.at(2).toScalarType(),
                    fields.at(3).toBool(),
                    fields.at(4).toBool(),
                    {.outermost_calls = fields.at(6).toInt(), .steps = fields.at(7).toInt()}};
  for (const c10::IValue& stored_call : fields.at(5).toTupleRef().elements()) {
    const auto& call = stored_call.toTupleRef().elements();
    baseline.layers.calls[call.at(0).toStringRef()] = {from_dict<LayerValues>(call.at(1)),
                                                       from_dict<LayerValues>(call.at(2)),
                                                       call.at(3).toInt(),
                                                       call.at(4).toInt(),
                                                       call.at(5).toDouble(),
                                                       call.at(6).toBool(),
                                                       call.at(7).toBool(),
                                                       call.at(8).toBool()};
  }
  return baseline;
}

}  // namespace torchlap::detail
