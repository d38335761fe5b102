#include "pipelines/modules/chain.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/modules/chain_identity.hpp"
#include "pipelines/modules/drawn_inputs.hpp"
#include "pipelines/modules/named_sizes.hpp"
#include "run/builtin_parts.hpp"
#include "timing/memory_meter.hpp"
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

std::int64_t draw_limit(const Chain& chain, const std::string& name) {
  return chain.draw_limits.contains(name) ? chain.draw_limits.at(name) : 1;
}

at::Tensor make_chain_input(const Chain& chain, const std::string& name, std::uint64_t seed) {
  return make_input(chain.inputs.at(name), chain.folder, seed ^ stable_hash(name),
                    draw_limit(chain, name));
}

class ChainLoader {
 public:
  /// Gives a chain's input of that name. Files that are compared must get the very same tensors.
  using InputOf = std::function<at::Tensor(const Chain&, const std::string&)>;

  ChainLoader(at::Device device, ChainPipeline::Modules& modules, InputOf input_of)
      : device_(device), modules_(modules), input_of_(std::move(input_of)) {}

  ChainPipeline::Loaded load(const Chain& chain) {
    ChainPipeline::Loaded loaded{.skip = why_not_here(chain, device_)};
    if (!loaded.skip.empty()) {
      return loaded;
    }
    for (const auto& [name, spec] : chain.inputs) {
      loaded.inputs[name] = input_of_(chain, name);
    }
    loaded.expected = expected_outputs(chain);
    NamedTensors known = loaded.inputs;
    for (const ChainStep& step : chain.steps) {
      auto& module = modules_[step.source];
      if (!module) {
        // Measured apart, so that weights never count towards the cell that first needs them.
        measure_memory(device_, [&] { module = load_module(step.source, device_); });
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
  ChainPipeline::Modules& modules_;
  InputOf input_of_;
};

/// What can be loaded before the named sizes are known.
Chain without_tensors(Chain chain) {
  chain.inputs.clear();
  chain.expected.clear();
  return chain;
}

Params sizes_of_one(const std::set<std::string>& names) {
  Params sizes;
  for (const std::string& name : names) {
    sizes.set(name, std::int64_t{1});
  }
  return sizes;
}

}  // namespace

ChainPipeline::Loaded load_chain(const Chain& chain, const LoadContext& context,
                                 ChainPipeline::Modules& modules) {
  const auto input_of = [&](const Chain& own, const std::string& name) {
    return make_chain_input(own, name, context.seed).to(context.device);
  };
  return ChainLoader(context.device, modules, input_of).load(chain);
}

void ChainPipeline::choose_inputs(const LoadContext& context) {
  const std::size_t together = role_ == Role::backends ? chains_.size() : 1;
  for (std::size_t first = 0; first < chains_.size(); first += together) {
    require_sizes(size_names(chains_[first]), context.workloads);
    choose_draw_limits(std::span(chains_).subspan(first, together), context);
  }
}

void ChainPipeline::load(const LoadContext& context) {
  std::map<std::tuple<std::string, std::string, std::int64_t>, at::Tensor> inputs;
  ChainLoader loader(context.device, modules_, [&](const Chain& chain, const std::string& name) {
    at::Tensor& input = inputs[{name, chain.inputs.at(name), draw_limit(chain, name)}];
    if (!input.defined()) {
      input = make_chain_input(chain, name, context.seed).to(context.device);
    }
    return input;
  });
  loaded_.clear();
  modules_.clear();
  choose_inputs(context);
  for (const Chain& chain : chains_) {
    const std::set<std::string> names = size_names(chain);
    loaded_.push_back(loader.load(names.empty() ? chain : without_tensors(chain)));
    if (loaded_.back().skip.empty()) {
      record_chain(with_sizes(chain, sizes_of_one(names)), context);
    }
  }
}

ChainPipeline::Loaded ChainPipeline::load_for_cell(Chain chain, const Cell& cell,
                                                   std::optional<at::ScalarType> dtype) {
  const std::string converted_to = dtype ? dtype_name(*dtype) : "";
  for (ChainStep& step : chain.steps) {
    step.source.dtype = converted_to;
  }
  ChainLoader loader(cell.device, modules_, [&](const Chain& own, const std::string& name) {
    const auto make = [&] {
      const at::Tensor input = make_chain_input(own, name, cell.seed);
      const bool converts = dtype && input.is_floating_point() && input.dim() > 0;
      return input.to(cell.device, converts ? *dtype : input.scalar_type());
    };
    return *cell.shared<at::Tensor>(make, join({name, own.inputs.at(name), converted_to}, " "));
  });
  try {
    Loaded loaded = loader.load(chain);
    if (dtype && chain_dtype(loaded, {}) != converted_to) {
      throw Unsupported("it has no weights or inputs to convert to " + converted_to);
    }
    return loaded;
  } catch (const InputError& error) {  // other points, and other backends, may still fit
    throw Unsupported(error.what());
  }
}

std::unique_ptr<Trial> ChainPipeline::bind(const Cell& cell) {
  const Params& params = cell.workload.params;
  std::optional<at::ScalarType> dtype = parts_of(cell.workload, cell.backend.params).dtype;
  if (dtype) {
    params.get(kDtypePart, "");
  }
  const std::size_t index = choose_(cell);
  if (!loaded_.at(index).skip.empty()) {
    throw Unsupported(loaded_[index].skip);
  }
  if (dtype && chain_dtype(loaded_[index], {}) == dtype_name(*dtype)) {
    dtype.reset();
  }
  const std::set<std::string> names = size_names(chains_[index]);
  const Chain chain = with_sizes(chains_[index], params);
  Loaded loaded = names.empty() && !dtype ? loaded_[index] : load_for_cell(chain, cell, dtype);
  for (const std::string& name : names) {
    loaded.items = loaded.items.value_or(1) * params.get<double>(name);
    if (cell.backend.params.contains(name)) {
      loaded.input_key = describe_chain_inputs(chain) + whole_chain_inputs(chain);
    }
  }
  return bind_chain(chain, loaded, params.get("gradients", false));
}

}  // namespace torchlap::detail
