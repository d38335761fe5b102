#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/out_of_memory.hpp"
#include "core/strings.hpp"
#include "pipelines/modules/chain.hpp"
#include "pipelines/modules/chain_identity.hpp"
#include "pipelines/modules/drawn_inputs.hpp"
#include "results/identity.hpp"
#include "run/builtin_parts.hpp"
#include "timing/memory_meter.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

class ChainTrial : public Trial {
 public:
  ChainTrial(Chain chain, ChainPipeline::Loaded loaded, bool gradients)
      : chain_(std::move(chain)), loaded_(std::move(loaded)), gradients_(gradients) {
    for (const ChainStep& step : chain_.steps) {
      auto& counts = counters_.emplace_back();
      for (std::int64_t i = 0; i < step.repeat && !step.counter.empty(); ++i) {
        counts.push_back(at::full_like(loaded_.inputs.at(step.counter), i));
      }
    }
  }

  Outputs run(Lap& lap) override {
    const c10::AutoGradMode grad_mode(gradients_);
    NamedTensors values = loaded_.inputs;
    if (lap.checking()) {
      // A module may write to its inputs, and the next backend must be checked on the same ones.
      for (auto& [name, value] : values) {
        value = value.clone();
      }
    }
    std::vector<at::Tensor> outputs;
    for (std::size_t index = 0; index < chain_.steps.size(); ++index) {
      const ChainStep& step = chain_.steps[index];
      for (std::int64_t i = 0; i < step.repeat; ++i) {
        if (!step.counter.empty()) {
          values[step.counter] = counters_[index][i];
        }
        if (chain_.steps.size() == 1) {
          outputs = call(index, values);
        } else {
          const auto stage = lap.stage(step.name);
          outputs = call(index, values);
        }
      }
    }
    return numbered_outputs(outputs);
  }

  std::optional<std::string> check(const CheckContext& context) override {
    if (loaded_.expected.empty() && context.kernel_only) {
      return std::nullopt;
    }
    // A module's precision is its own, whatever the study's dtype.
    at::ScalarType coarsest = at::kFloat;
    for (const Outputs* tensors : {&std::as_const(loaded_.inputs), &context.outputs}) {
      for (const auto& [name, tensor] : *tensors) {
        if (tensor.defined() && tensor.is_floating_point() && tensor.element_size() <= 2 &&
            coarsest != at::kBFloat16) {
          coarsest = tensor.scalar_type() == at::kHalf ? at::kHalf : at::kBFloat16;
        }
      }
    }
    return context.compare(
        context.outputs, loaded_.expected.empty() ? context.baseline : loaded_.expected, coarsest);
  }

  std::string input_key() const override { return loaded_.input_key; }

  void probe(const ProbeContext& context) override {
    CellResult& result = context.result;
    result.identity.set("dtype", chain_dtype(loaded_, context.outputs))
        .set("inputs", describe_chain_inputs(chain_));
    report_inputs(chain_, loaded_.inputs, result);
    ModuleFacts total{.kernel_calls = 0};
    // The ranges that were drawn depend on the files, and stored identities lack them.
    const auto ranges = result.notes.find("inputs");
    if (const std::string whole =
            whole_chain_inputs(chain_) + (ranges == result.notes.end() ? "" : ranges->second);
        !whole.empty()) {
      result.identity.set(fmt::format("{}inputs", kWholeKey), whole);
    }
    std::set<const Module*> seen;
    for (std::size_t index = 0; index < chain_.steps.size(); ++index) {
      const ModuleFacts& facts = loaded_.modules[index]->facts();
      total.kernel_calls = total.kernel_calls && facts.kernel_calls
                               ? std::optional(*total.kernel_calls +
                                               *facts.kernel_calls * chain_.steps[index].repeat)
                               : std::nullopt;
      if (seen.insert(loaded_.modules[index].get()).second) {
        total.code_bytes += facts.code_bytes;
        total.weight_bytes += facts.weight_bytes;
        result.warnings.insert(result.warnings.end(), facts.warnings.begin(), facts.warnings.end());
      }
    }
    result.metrics["code_bytes"] = {static_cast<double>(total.code_bytes), "bytes", Better::lower};
    result.metrics["weight_bytes"] = {static_cast<double>(total.weight_bytes), "bytes",
                                      Better::lower};
    if (result.params.get("module", 0) > 0) {
      result.notes["weights"] =
          "not shared with the other files, and their place in memory can move the time";
    }
    if (const double time = result.metric("median_time").value_or(0); loaded_.items && time > 0) {
      result.metrics["items_per_second"] = {*loaded_.items / time, "1/s", Better::higher};
    }
    if (total.kernel_calls && result.params.contains(kThreadsPart)) {
      result.warnings.emplace_back(
          "a package's own loops may keep the threads that they were compiled for: export it with "
          "cpp.dynamic_threads");
    }
    if (total.kernel_calls) {
      result.metrics["dispatch_count"] = {static_cast<double>(*total.kernel_calls), "",
                                          Better::lower};
      result.notes["dispatch"] = "compiled kernel calls";
    }
  }

 private:
  std::vector<at::Tensor> call(std::size_t index, NamedTensors& values) const {
    const ChainStep& step = chain_.steps[index];
    Module& module = *loaded_.modules[index];
    std::vector<at::Tensor> inputs(step.inputs.size());
    std::vector<at::Tensor> outputs;
    try {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = module.prepare(i, values.at(step.inputs[i]));
      }
      outputs = module.run(inputs);
    } catch (const Unsupported&) {
      throw;
    } catch (const std::exception& error) {
      // A package's error does not give its cause.
      const auto is_prepared = [](const at::Tensor& input) { return input.defined(); };
      if (loaded_.items && std::ranges::all_of(inputs, is_prepared) &&
          runs_out_of_memory([&] { module.run(inputs); })) {
        throw OutOfMemory(
            fmt::format("{} could not allocate a tensor", step.source.file.filename().string()));
      }
      std::vector<std::string> types(inputs.size());
      std::ranges::transform(step.inputs, types.begin(), [&](const std::string& name) {
        return array_type_of(values.at(name)).to_string();
      });
      throw Error(fmt::format("{} failed on the inputs [{}]: {}",
                              step.source.file.filename().string(), join(types, ", "),
                              module_error_text(error)));
    }
    if (!step.outputs.empty() && step.outputs.size() != outputs.size()) {
      throw Error(fmt::format("the step names {} outputs, but {} returns {}", step.outputs.size(),
                              step.name, outputs.size()));
    }
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      values[step.outputs[i]] = outputs[i];
    }
    return outputs;
  }

  Chain chain_;
  ChainPipeline::Loaded loaded_;
  bool gradients_;
  /// For each step, its counter's value at each repeat.
  std::vector<std::vector<at::Tensor>> counters_;
};

}  // namespace

Outputs numbered_outputs(const std::vector<at::Tensor>& tensors) {
  Outputs outputs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    outputs.emplace(tensors.size() == 1 ? "output" : fmt::format("output.{}", i), tensors[i]);
  }
  return outputs;
}

std::unique_ptr<Trial> bind_chain(const Chain& chain, const ChainPipeline::Loaded& loaded,
                                  bool gradients) {
  return std::make_unique<ChainTrial>(chain, loaded, gradients);
}

}  // namespace torchlap::detail
