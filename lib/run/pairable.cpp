#include "run/pairable.hpp"

#include <algorithm>

#include "attention/kernels/builtin.hpp"
#include "checks/loss.hpp"
#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

bool reads_layouts(const BoundCell& cell) {
  return cell.selection() && cell.selection()->layouts_read;
}

/// The two then differ in the layer's projections too, and not only in its attention.
bool replaces_fused_layer_of(const BoundCell& cell, const BoundCell& other) {
  return cell.selection() && cell.selection()->replaced_fused_layer &&
         attention::detail::is_native(other.kernel());
}

/// A backend with no kernel can take effect only by its name, which the pipeline reads.
bool acts_by_name(const BoundCell& cell) {
  return !cell.selection() && cell.cell().backend.name != "default";
}

/// Whether all that it does is in its attention kernel, parameters and variables, which can be
/// compared.
bool is_plain_backend(const Backend& backend) {
  return backend.overrides.empty() && backend.configurations.empty() &&
         backend.replacements.empty();
}

/// A kernel of the user's own may bear the name of a built-in one.
bool names_kernel(const std::string& part, const attention::Kernel& kernel) {
  const std::optional<attention::Kernel> known = attention::find_kernel(part);
  return known ? known->name == kernel.name && kernel.plan.facts &&
                     attention::detail::is_builtin(*known) == attention::detail::is_builtin(kernel)
               : part == kernel.name;
}

}  // namespace

bool is_kernel_alone(const Backend& backend) {
  if (!backend.attention || !is_plain_backend(backend) || !backend.environment.empty()) {
    return false;
  }
  const std::string name = backend.name.substr(0, backend.name.rfind('#'));
  return std::ranges::all_of(split(name, '+'), [&](const std::string& part) {
    const std::size_t equals = part.find('=');
    return equals != std::string::npos
               ? backend.params.contains(part.substr(0, equals))
               : part == "default" || names_kernel(part, *backend.attention);
  });
}

bool differs_in_kernel_alone(const Cell& cell, const Backend& other) {
  const auto settings = [&](const Backend& backend) {
    auto items = backend.params.items();
    if (!has_read_tolerance(cell)) {
      std::erase_if(items, [](const auto& item) { return item.first == kToleranceParam; });
    }
    return items;
  };
  const Backend& own = cell.backend;
  // A baseline of the same name is from another build.
  return own.name != other.name && is_plain_backend(own) && is_plain_backend(other) &&
         settings(own) == settings(other) && own.environment == other.environment;
}

std::string why_unpairable(const BoundCell& baseline, const BoundCell& other) {
  if (!differs_in_kernel_alone(baseline.cell(), other.cell().backend) ||
      !differs_in_kernel_alone(other.cell(), baseline.cell().backend) || acts_by_name(baseline) ||
      acts_by_name(other)) {
    return "it differs from the baseline in more than its attention kernel";
  }
  if (!other.timer().pairs_by_calls()) {
    return "only the host and event timers, and those that say so, can time single calls";
  }
  if (baseline.recorded_attention() || other.recorded_attention()) {
    return "the pipeline replays attention from a graph";
  }
  if (replaces_fused_layer_of(baseline, other) || replaces_fused_layer_of(other, baseline)) {
    return "native runs libtorch's fused layer, whose attention is no call of its own";
  }
  if (std::max(baseline.attention_calls(), other.attention_calls()) < 2) {
    return "a run makes fewer than two attention calls";
  }
  if (baseline.selection() && other.selection() &&
      baseline.attention_calls() != other.attention_calls()) {
    return "the pipeline makes another number of attention calls for the baseline";
  }
  if ((reads_layouts(baseline) || reads_layouts(other)) &&
      baseline.kernel().layouts != other.kernel().layouts) {
    return "the pipeline lays its tensors out for each kernel";
  }
  return "";
}

}  // namespace torchlap::detail
