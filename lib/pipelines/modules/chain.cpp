#include "pipelines/modules/chain.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/modules/chain_identity.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

/// libtorch refuses a product of fp8 matrices on a GPU that has no instructions for it.
bool multiplies_fp8(at::Device device) {
  if (device.is_cpu()) {
    return false;
  }
  try {
    const at::Tensor matrix = at::zeros({16, 16}, device).to(at::kFloat8_e4m3fn);
    const at::Tensor scale = at::ones({}, device);
    at::_scaled_mm(matrix, matrix.t(), scale, scale, std::nullopt, std::nullopt, at::kHalf);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

bool device_matches(at::Device device, const std::string& selector) {
  const std::string wanted = lowercase(selector);
  if (wanted == "cpu" || wanted == "cuda") {
    return wanted == c10::DeviceTypeName(device.type(), true);
  }
  return wanted == "fp8" ? multiplies_fp8(device)
                         : lowercase(device_name(device)).find(wanted) != std::string::npos;
}

std::string why_not_here(const Chain& chain, at::Device device) {
  for (const auto& selectors : chain.devices) {
    if (std::ranges::none_of(selectors, [&](const std::string& selector) {
          return device_matches(device, selector);
        })) {
      return fmt::format("it is limited to the devices [{}], and this is {} ({})",
                         join(selectors, ", "), device.str(), device_name(device));
    }
  }
  return {};
}

class ChainLoader {
 public:
  explicit ChainLoader(const LoadContext& context) : device_(context.device), seed_(context.seed) {}

  ChainPipeline::Loaded load(const Chain& chain) {
    ChainPipeline::Loaded loaded{.skip = why_not_here(chain, device_)};
    if (!loaded.skip.empty()) {
      return loaded;
    }
    for (const auto& [name, spec] : chain.inputs) {
      at::Tensor& input = inputs_[{name, spec}];
      if (!input.defined()) {
        input = make_input(spec, chain.folder, seed_ ^ stable_hash(name)).to(device_);
      }
      loaded.inputs[name] = input;
    }
    loaded.expected = expected_outputs(chain);
    NamedTensors known = loaded.inputs;
    for (const ChainStep& step : chain.steps) {
      auto& module = modules_[step.source];
      if (!module) {
        module = load_module(step.source, device_);
      }
      loaded.modules.push_back(module);
      check_call(step, *module, known, loaded.inputs, chain.steps.size() == 1);
    }
    return loaded;
  }

 private:
  Outputs expected_outputs(const Chain& chain) const {
    std::vector<at::Tensor> tensors;
    tensors.reserve(chain.expected.size());
    for (const std::string& spec : chain.expected) {
      tensors.push_back(make_input(spec, chain.folder, 0).to(device_));
    }
    return numbered_outputs(tensors);
  }

  /// Checks the inputs that are `known` before any run. A step that is `alone` gets them in its own
  /// layout, so that no copy is timed.
  static void check_call(const ChainStep& step, const Module& module, NamedTensors& known,
                         NamedTensors& inputs, bool alone) {
    try {
      module.require_count(step.inputs.size());
      for (std::size_t i = 0; i < step.inputs.size(); ++i) {
        if (const auto input = known.find(step.inputs[i]); input != known.end()) {
          const at::Tensor prepared = module.prepare(i, input->second);
          if (alone) {
            inputs[input->first] = prepared;
          }
        }
      }
    } catch (const std::exception& error) {
      throw InputError(
          printable(fmt::format("{}: {}", step.source.file.string(), module_error_text(error))));
    }
    for (const std::string& output : step.outputs) {
      known.erase(output);
    }
  }

  at::Device device_;
  std::uint64_t seed_;
  std::map<ModuleSource, std::shared_ptr<Module>> modules_;
  /// By name and spec, so that files that are compared get the very same tensors.
  std::map<std::pair<std::string, std::string>, at::Tensor> inputs_;
};

}  // namespace

void ChainPipeline::load(const LoadContext& context) {
  ChainLoader loader(context);
  loaded_.clear();
  for (const Chain& chain : chains_) {
    loaded_.push_back(loader.load(chain));
    if (loaded_.back().skip.empty()) {
      record_chain(chain, context);
    }
  }
}

std::unique_ptr<Trial> ChainPipeline::bind(const Cell& cell) {
  const std::size_t index = choose_(cell);
  if (!loaded_.at(index).skip.empty()) {
    throw Unsupported(loaded_[index].skip);
  }
  return bind_chain(chains_[index], loaded_[index], cell.workload.params.get("gradients", false));
}

}  // namespace torchlap::detail
