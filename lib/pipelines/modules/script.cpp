#include <ATen/autocast_mode.h>
#include <fmt/format.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <set>

#include "core/strings.hpp"
#include "pipelines/modules/module.hpp"
#include "run/pipeline_copies.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

/// Every tensor and number in a result, in order.
void flatten_script_result(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
  } else if (value.isInt() || value.isDouble() || value.isBool()) {
    tensors.push_back(
        at::scalar_tensor(value.toScalar(), value.isDouble() ? at::kDouble : at::kLong));
  } else if (value.isTuple() || value.isList()) {
    for (const c10::IValue& element :
         value.isTuple() ? c10::ArrayRef<c10::IValue>(value.toTupleRef().elements())
                         : value.toListRef()) {
      flatten_script_result(element, tensors);
    }
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      flatten_script_result(entry.value(), tensors);
    }
  }
}

torch::jit::Method choose_script_method(const torch::jit::Module& module, const std::string& name) {
  if (auto method = module.find_method(name)) {
    return *method;
  }
  std::vector<std::string> names;
  for (const auto& method : module.get_methods()) {
    names.push_back(method.name());
  }
  throw InputError(
      fmt::format("the module has no function '{}'; it has {}", name, join(names, ", ")));
}

class ScriptedModule : public Module {
 public:
  ScriptedModule(const ModuleSource& source, const Archive& archive, at::Device device)
      : device_(device),
        module_(torch::jit::load(source.file.string(), device)),
        method_(
            choose_script_method(module_, source.function.empty() ? "forward" : source.function)) {
    module_.eval();
    for (const c10::Argument& argument :
         c10::ArrayRef(method_.function().getSchema().arguments()).slice(1)) {
      const auto optional = argument.type()->cast<c10::OptionalType>();
      kinds_.push_back((optional ? optional->getElementType() : argument.type())->kind());
      if (!argument.default_value()) {
        required_ = kinds_.size();
      }
    }
    facts_.weight_bytes = archive.bytes_in("data/") + archive.bytes_in("constants/");
    facts_.code_bytes = std::max<std::int64_t>(
        0,
        static_cast<std::int64_t>(std::filesystem::file_size(source.file)) - facts_.weight_bytes);
    if (!source.parameters.empty()) {
      set_weights(SafetensorsFile(source.parameters).read_all());
    }
    if (!source.dtype.empty()) {
      if (archive.bytes_in("constants/") > archive.bytes_in("data/")) {
        throw InputError("its weights are frozen into its code: save another in " + source.dtype);
      }
      convert_weights(parse_dtype(source.dtype));
    }
    for (const at::Tensor& weight : module_.parameters()) {
      facts_.weight_types[weight.scalar_type()] += weight.numel() * weight.element_size();
    }
  }

  void require_count(std::size_t inputs) const override {
    if (inputs < required_ || inputs > kinds_.size()) {
      throw InputError(fmt::format(
          "the number of inputs is {}, but the module takes {}{}: {}", inputs, required_,
          required_ < kinds_.size() ? fmt::format(" to {}", kinds_.size()) : "",
          c10::toString(method_.function().getSchema())));
    }
  }

  at::Tensor prepare(std::size_t index, const at::Tensor& input) const override {
    const c10::TypeKind kind = kinds_[index];
    if (kind == c10::TypeKind::TensorType) {
      return input.device() == device_ ? input : input.to(device_);
    }
    const bool fits = kind == c10::TypeKind::FloatType ||
                      (kind == c10::TypeKind::BoolType && input.scalar_type() == at::kBool) ||
                      (kind == c10::TypeKind::IntType && !input.is_floating_point());
    if (!fits || input.dim() != 0) {
      throw InputError(fmt::format(
          "input {} is {}, but the module takes {}; inputs are tensors, or numbers such as i64=3 "
          "and f32=0.5",
          index + 1, array_type_of(input).to_string(),
          method_.function().getSchema().arguments()[index + 1].type()->annotation_str()));
    }
    return input.cpu();
  }

  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) override {
    require_one_autocast_dtype();
    torch::jit::Stack stack(inputs.begin(), inputs.end());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (kinds_[i] == c10::TypeKind::FloatType) {
        stack[i] = inputs[i].item<double>();
      } else if (kinds_[i] != c10::TypeKind::TensorType) {
        stack[i] = inputs[i].item();
      }
    }
    std::vector<at::Tensor> outputs;
    flatten_script_result(method_(std::move(stack)), outputs);
    return outputs;
  }

 private:
  /// `Module::to` would convert buffers of whole numbers too.
  void convert_weights(at::ScalarType dtype) {
    const at::NoGradGuard no_grad;
    const auto convert = [&](const at::Tensor& weight) {
      if (weight.is_floating_point() && weight.element_size() > 1) {
        facts_.weight_bytes -= weight.numel() * weight.element_size();
        weight.set_data(weight.to(dtype));
        facts_.weight_bytes += weight.numel() * weight.element_size();
      }
    };
    for (const at::Tensor& weight : module_.parameters()) {
      convert(weight);
    }
    for (const at::Tensor& buffer : module_.buffers()) {
      convert(buffer);
    }
    facts_.warnings.push_back(second_copy_warning(dtype));
  }

  /// TorchScript compiles the casts of its first run under autocast into the code of all later
  /// ones.
  void require_one_autocast_dtype() {
    if (!at::autocast::is_autocast_enabled(device_.type())) {
      return;
    }
    const at::ScalarType dtype = at::autocast::get_autocast_dtype(device_.type());
    autocast_dtype_ = autocast_dtype_.value_or(dtype);
    if (dtype != autocast_dtype_) {
      throw Unsupported(
          "a script keeps the first dtype that it was autocast to: compare two with --isolate "
          "backend");
    }
  }

  /// A state dict leaves out some buffers, and all but one name of a tied weight.
  void set_weights(const NamedTensors& parameters) {
    const at::NoGradGuard no_grad;
    std::set<const void*> loaded;
    const auto load = [&](const std::string& name, const at::Tensor& weight) {
      if (parameters.contains(name)) {
        weight.copy_(require_parameter(parameters, name, array_type_of(weight)));
        loaded.insert(weight.data_ptr());
      }
    };
    for (const auto& [name, weight] : module_.named_parameters()) {
      load(name, weight);
    }
    for (const auto& [name, buffer] : module_.named_buffers()) {
      load(name, buffer);
    }
    if (loaded.empty()) {
      throw InputError("the parameters name no weight of the module");
    }
    for (const auto& [name, weight] : module_.named_parameters()) {
      if (!loaded.contains(weight.data_ptr())) {
        throw InputError(fmt::format("the parameters lack '{}'", name));
      }
    }
  }

  at::Device device_;
  torch::jit::Module module_;
  torch::jit::Method method_;
  /// Of the arguments after `self`.
  std::vector<c10::TypeKind> kinds_;
  std::size_t required_ = 0;
  std::optional<at::ScalarType> autocast_dtype_;
};

}  // namespace

std::unique_ptr<Module> load_script(const ModuleSource& source, const Archive& archive,
                                    at::Device device) {
  return std::make_unique<ScriptedModule>(source, archive, device);
}

}  // namespace torchlap::detail
