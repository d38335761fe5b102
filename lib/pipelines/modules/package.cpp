#include <ATen/ATen.h>
#include <ATen/Version.h>
#include <fmt/format.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <set>

#include "core/json.hpp"
#include "core/strings.hpp"
#include "pipelines/modules/module.hpp"
#include "pipelines/modules/wrapper_source.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kModelsFolder = "data/aotinductor/";

std::string choose_package_model(const Archive& archive, const std::string& function) {
  std::set<std::string> models;
  for (const std::string& record : archive.find(kModelsFolder, ".so")) {
    models.insert(split(record, '/').at(2));
  }
  if (models.empty()) {
    throw InputError("the package holds sources, but no compiled library");
  }
  if (models.contains(function)) {
    return function;
  }
  if (models.size() == 1 && (function.empty() || function == "forward")) {
    return *models.begin();
  }
  const std::string known = join({models.begin(), models.end()}, ", ");
  throw InputError(function.empty() ? "the package holds several functions; choose one of " + known
                                    : fmt::format("the package has no function '{}'; it has {}",
                                                  function, known));
}

void require_package_device(const Archive& archive, const std::string& folder, at::Device device) {
  for (const std::string& record : archive.find(folder, "_metadata.json")) {
    const Json metadata = parse_json(archive.read(record), record);
    const std::string here = c10::DeviceTypeName(device.type(), true);
    const std::string built = metadata.value("AOTI_DEVICE_KEY", here);
    if (built != here) {
      throw InputError(fmt::format("the package was built for the device {}, and this run is on {}",
                                   built, device.str()));
    }
    if (device.is_cpu() && metadata.value("AOTI_CPU_ISA", "").starts_with("AVX512") &&
        at::get_cpu_capability() != "AVX512") {
      throw InputError(
          fmt::format("the package was built for a CPU with AVX512, and this one has {}",
                      at::get_cpu_capability()));
    }
  }
}

bool fits_compiled_input(const at::Tensor& input, const CompiledInput& compiled) {
  const auto within = [](std::int64_t size, const CompiledDimension& dimension) {
    // Export gives dynamic sizes a lower bound of 2, which the compiled code does not need.
    return size <= dimension.most &&
           (size >= dimension.least || (size == 1 && dimension.least == 2 && dimension.most > 2));
  };
  return (compiled.element == nullptr || input.scalar_type() == compiled.element->dtype) &&
         std::ranges::equal(input.sizes(), compiled.dimensions, within);
}

std::string describe_compiled_input(const CompiledInput& compiled) {
  std::string text;
  for (const auto& [least, most, stride, symbol] : compiled.dimensions) {
    text += least == most ? fmt::format("{}x", most)
                          : (most >= kMaxInputBytes ? "?x" : fmt::format("[{}..{}]x", least, most));
  }
  return text + ArrayType{compiled.element}.to_string();
}

/// A dynamic stride is taken to span the dimension after it, as in a contiguous tensor.
at::Tensor with_compiled_strides(const at::Tensor& input, const CompiledInput& compiled) {
  at::DimVector strides(input.dim());
  bool fits = true;
  for (std::int64_t d = input.dim() - 1, span = 1; d >= 0; span = strides[d] * input.size(d), --d) {
    strides[d] = compiled.dimensions[d].stride.value_or(span);
    fits = fits && (input.size(d) == 1 || input.stride(d) == strides[d]);
  }
  return fits ? input : at::empty_strided(input.sizes(), strides, input.options()).copy_(input);
}

/// The code reads a dynamic size from one input, and would read past the end of a shorter one.
void require_tied_sizes(const std::vector<at::Tensor>& inputs,
                        const std::vector<CompiledInput>& compiled) {
  std::map<std::string_view, std::int64_t> sizes;
  for (std::size_t i = 0; i < compiled.size(); ++i) {
    for (std::int64_t d = 0; d < std::ssize(compiled[i].dimensions); ++d) {
      const std::string& symbol = compiled[i].dimensions[d].symbol;
      const std::int64_t size = inputs[i].size(d);
      if (!symbol.empty() && sizes.try_emplace(symbol, size).first->second != size) {
        throw InputError(
            fmt::format("input {} has a size of {}, which must equal an earlier size of {}", i + 1,
                        size, sizes[symbol]));
      }
    }
  }
}

class CompiledPackage : public Module {
 public:
  CompiledPackage(const ModuleSource& source, const Archive& archive, at::Device device)
      : device_(device) {
    const std::string model = choose_package_model(archive, source.function);
    const std::string folder = fmt::format("{}{}/", kModelsFolder, model);
    require_package_device(archive, folder, device);
    for (const std::string& record : archive.find(folder, ".cpp")) {
      const std::string code = archive.read(record);
      wrapper_ = wrapper_ ? wrapper_ : read_wrapper_source(code);
      facts_.table_rows.merge(read_index_bounds(code));
    }
    const bool holds_weights =
        !wrapper_ || wrapper_->holds_weights || !archive.find(folder, ".blob").empty();
    describe(static_cast<std::int64_t>(std::filesystem::file_size(source.file)), holds_weights);
    if (!holds_weights && facts_.weight_bytes > 0 && source.parameters.empty()) {
      throw InputError(
          "its weights are kept outside the package: name their safetensors file as its "
          "parameters");
    }
    // Run single-threaded, a model records no event of its own, and so can be captured in a graph.
    loader_.emplace(source.file.string(), model, true, 1, device.index());
    if (!source.parameters.empty()) {
      set_weights(SafetensorsFile(source.parameters).read_all());
    }
  }

  void require_count(std::size_t inputs) const override {
    if (wrapper_ && inputs != wrapper_->inputs.size()) {
      std::vector<std::string> types(wrapper_->inputs.size());
      std::ranges::transform(wrapper_->inputs, types.begin(), describe_compiled_input);
      throw InputError(fmt::format("the number of inputs is {}, but the package takes {}: {}",
                                   inputs, types.size(), join(types, ", ")));
    }
  }

  at::Tensor prepare(std::size_t index, const at::Tensor& input) const override {
    if (!wrapper_) {
      return input.to(device_);
    }
    const CompiledInput& compiled = wrapper_->inputs[index];
    if (!fits_compiled_input(input, compiled)) {
      const bool dtype =
          compiled.element != nullptr && input.scalar_type() != compiled.element->dtype;
      throw InputError(fmt::format("input {} has the wrong {}: it is {}, but the package takes {}",
                                   index + 1, dtype ? "dtype" : "shape",
                                   array_type_of(input).to_string(),
                                   describe_compiled_input(compiled)));
    }
    return with_compiled_strides(input.device() == device_ ? input : input.to(device_), compiled);
  }

  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) override {
    if (wrapper_) {
      require_tied_sizes(inputs, wrapper_->inputs);
    }
    return loader_->run(inputs);
  }

 private:
  void describe(std::int64_t file_bytes, bool holds_weights) {
    facts_.code_bytes = file_bytes;
    if (!wrapper_) {
      facts_.warnings.emplace_back(
          "the package lacks its generated source, so its inputs are not checked, its kernel calls "
          "are not counted, and its weights count as code");
      return;
    }
    for (const CompiledWeight& weight : wrapper_->weights) {
      facts_.weight_bytes += weight.folded ? 0 : weight.bytes;
      if (weight.type.element != nullptr) {
        facts_.weight_types[weight.type.element->dtype] += weight.bytes;
      }
    }
    facts_.code_bytes =
        std::max<std::int64_t>(0, file_bytes - (holds_weights ? facts_.weight_bytes : 0));
    if (device_.is_cpu()) {
      facts_.kernel_calls = wrapper_->kernel_calls;
    }
  }

  void set_weights(const NamedTensors& parameters) {
    if (!wrapper_) {
      throw InputError(
          "the package lacks its generated source, so parameters cannot be checked against it");
    }
    for (const CompiledWeight& weight : wrapper_->weights) {
      if (!weight.folded) {
        const at::Tensor& given = require_parameter(parameters, weight.name, weight.type);
        weights_[weight.name] =
            at::empty_strided(given.sizes(), weight.strides, given.options().device(device_))
                .copy_(given);
      }
    }
    const auto untaken = [&](const auto& parameter) { return !weights_.contains(parameter.first); };
    if (const auto first = std::ranges::find_if(parameters, untaken); first != parameters.end()) {
      facts_.warnings.push_back(
          fmt::format("the package does not take {} of the parameters, such as '{}': weights that "
                      "are tiny are compiled into its code, and unused ones are dropped",
                      std::ranges::count_if(parameters, untaken), first->first));
    }
    loader_->load_constants(weights_, /*use_inactive=*/false, /*check_full_update=*/true,
                            /*user_managed=*/true);
  }

  at::Device device_;
  std::optional<WrapperFacts> wrapper_;
  std::unordered_map<std::string, at::Tensor> weights_;
  std::optional<torch::inductor::AOTIModelPackageLoader> loader_;
};

}  // namespace

std::unique_ptr<Module> load_package(const ModuleSource& source, const Archive& archive,
                                     at::Device device) {
  return std::make_unique<CompiledPackage>(source, archive, device);
}

}  // namespace torchlap::detail
