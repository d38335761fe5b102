#include "pipelines/modules/chain_identity.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/digest.hpp"
#include "core/strings.hpp"
#include "results/identity.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

using BytesByDtype = std::map<at::ScalarType, std::int64_t>;

std::string describe_spec(const std::string& spec, const std::filesystem::path& folder) {
  const std::string file = parse_input_spec(spec).file;
  return file.empty() ? spec
                      : fmt::format("{}@digest {}", spec.substr(0, spec.find('@')),
                                    files_digest({folder / file}).sampled);
}

/// Of every byte of the files that these specs read, or "" if there are none.
std::string whole_digest(const std::vector<std::string>& specs,
                         const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  for (const std::string& spec : specs) {
    if (const std::string file = parse_input_spec(spec).file; !file.empty()) {
      files.push_back(folder / file);
    }
  }
  return files.empty() ? "" : "digest " + files_digest(files).whole;
}

std::optional<at::ScalarType> commonest_float(BytesByDtype bytes) {
  std::erase_if(bytes, [](const BytesByDtype::value_type& entry) {
    return !c10::isFloatingType(entry.first);
  });
  if (bytes.empty()) {
    return std::nullopt;
  }
  return std::ranges::max_element(bytes, {}, &BytesByDtype::value_type::second)->first;
}

}  // namespace

void record_chain(const Chain& chain, const LoadContext& context) {
  std::vector<std::filesystem::path> code;
  std::string calls;
  for (const ChainStep& step : chain.steps) {
    code.insert(code.end(), {step.source.file, step.source.parameters});
    calls += fmt::format("{}({}) -> {} counting {};", step.source.function, join(step.inputs, ","),
                         join(step.outputs, ","), step.counter);
  }
  context.record_input(fmt::format("{}{}", kCodeKey, chain.name), std::move(code), calls);

  std::string tensors = describe_chain_inputs(chain);
  for (const std::string& spec : chain.expected) {
    tensors += " -> " + describe_spec(spec, chain.folder);
  }
  context.record_input(fmt::format("{}{}.tensors", kCodeKey, chain.name), {}, tensors);
  if (const std::string whole =
          whole_chain_inputs(chain) + whole_digest(chain.expected, chain.folder);
      !whole.empty()) {
    context.record_input(fmt::format("{}{}{}.tensors", kWholeKey, kCodeKey, chain.name), {}, whole);
  }
}

std::string whole_chain_inputs(const Chain& chain) {
  std::vector<std::string> specs;
  specs.reserve(chain.inputs.size());
  for (const auto& [name, spec] : chain.inputs) {
    specs.push_back(spec);
  }
  return whole_digest(specs, chain.folder);
}

std::string describe_chain_inputs(const Chain& chain) {
  constexpr std::size_t kMaxLength = 100;
  std::vector<std::string> parts;
  parts.reserve(chain.inputs.size());
  for (const auto& [name, spec] : chain.inputs) {
    parts.push_back(describe_spec(spec, chain.folder));
  }
  for (const ChainStep& step : chain.steps) {
    if (step.repeat > 1) {
      parts.push_back(fmt::format("{} {} times", step.name, step.repeat));
    }
  }
  const std::string text = join(parts, "; ");
  return text.size() > kMaxLength ? "digest " + text_digest(text) : text;
}

std::string chain_dtype(const ChainPipeline::Loaded& loaded, const Outputs& outputs) {
  BytesByDtype of_weights;
  for (const std::shared_ptr<Module>& module : loaded.modules) {
    for (const auto& [dtype, bytes] : module->facts().weight_types) {
      of_weights[dtype] += bytes;
    }
  }
  // Beside quantised weights, the few floats are their scales.
  const auto largest = std::ranges::max_element(of_weights, {}, &BytesByDtype::value_type::second);
  if (largest != of_weights.end() && c10::isFloatingType(largest->first) &&
      c10::elementSize(largest->first) > 1) {
    return dtype_name(largest->first);
  }
  BytesByDtype of_values;
  for (const Outputs* tensors : {&loaded.inputs, &outputs}) {
    for (const auto& [name, tensor] : *tensors) {
      if (tensor.defined()) {
        of_values[tensor.scalar_type()] += tensor.numel() * tensor.element_size();
      }
    }
  }
  const std::optional<at::ScalarType> dtype = commonest_float(std::move(of_values));
  return dtype ? dtype_name(*dtype) : "integers";
}

}  // namespace torchlap::detail
