#include "run/pairable.hpp"

#include <algorithm>

#include "attention/kernels/builtin.hpp"
#include "checks/loss.hpp"
#include "core/strings.hpp"
#include "torchlap/run/foreign_trial.hpp"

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

/// Whether they have the same parameters and variables.
bool has_settings_of(const Backend& own, const Backend& other, bool tolerance_counts) {
  const auto settings = [&](const Backend& backend) {
    auto items = backend.params.items();
    if (!tolerance_counts) {
      std::erase_if(items, [](const auto& item) { return item.first == kToleranceParam; });
    }
    return items;
  };
  // A baseline of the same name is from another build.
  return own.name != other.name && settings(own) == settings(other) &&
         own.environment == other.environment;
}

/// A backend with no kernel can take effect only by its name, which the pipeline reads.
bool acts_by_name(const BoundCell& cell) {
  const Backend& backend = cell.cell().backend;
  return !cell.selection() && cell.sites().empty() && backend.overrides.empty() &&
         backend.name != "default";
}

bool is_same_override(const Override& a, const Override& b) {
  const auto* first = a.target<ForeignOverride>();
  const auto* second = b.target<ForeignOverride>();
  return first != nullptr && second != nullptr && first->identity == second->identity;
}

/// Whether the two differ only in their kernels, and in the parameters that their swaps take.
bool differ_in_calls_alone(const BoundCell& baseline, const BoundCell& other) {
  const auto rest_of = [&](const BoundCell& cell) {
    Backend rest{.name = cell.cell().backend.name, .environment = cell.cell().backend.environment};
    for (const auto& [name, value] : cell.cell().backend.params.items()) {
      if (std::ranges::none_of(cell.sites(), [&name = name](const auto& site) {
            return std::ranges::count(site->replacement->parameters, name) > 0;
          })) {
        rest.params.set(name, value);
      }
    }
    return rest;
  };
  const auto is_same_as = [&](const BoundCell& cell, const BoundCell& second) {
    const Backend& own = cell.cell().backend;
    return !acts_by_name(cell) && own.replacements.size() == swaps_of(own).size() &&
           has_settings_of(rest_of(cell), rest_of(second), has_read_tolerance(cell.cell()));
  };
  return is_same_as(baseline, other) && is_same_as(other, baseline) &&
         std::ranges::equal(baseline.cell().backend.overrides, other.cell().backend.overrides,
                            is_same_override);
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
  return is_plain_backend(cell.backend) && is_plain_backend(other) &&
         has_settings_of(cell.backend, other, has_read_tolerance(cell));
}

TimedCalls calls_to_time(const BoundCell& baseline, const BoundCell& other) {
  Backend both{.replacements = baseline.cell().backend.replacements};
  std::ranges::copy(other.cell().backend.replacements, std::back_inserter(both.replacements));
  TimedCalls timed{.swaps = swaps_of(both)};
  const auto is_compiled_in = [](const auto& site) { return site->is_compiled_in.load(); };
  if (std::ranges::any_of(baseline.sites(), is_compiled_in) ||
      std::ranges::any_of(other.sites(), is_compiled_in) ||
      (baseline.has_compiled_code && other.has_compiled_code &&
       (!other.cell().backend.overrides.empty() || !timed.swaps.empty()))) {
    timed.kinds = {kCompiledKind};
    return timed;
  }
  for (const auto& swap : timed.swaps) {
    timed.kinds.insert(swap->target);
  }
  if (timed.swaps.empty() || baseline.kernel().name != other.kernel().name) {
    timed.kinds.insert(attention::detail::kAttentionKind);
  }
  return timed;
}

std::string why_unpairable(const BoundCell& baseline, const BoundCell& other) {
  const TimedCalls timed = calls_to_time(baseline, other);
  const bool has_kernels = !timed.swaps.empty() || baseline.selection() || other.selection();
  if (!has_kernels || !differ_in_calls_alone(baseline, other)) {
    return "it differs from the baseline in more than its attention kernel and swaps";
  }
  if (!other.timer().pairs_by_calls()) {
    return "only the host and event timers, and those that say so, can time single calls";
  }
  if (!timed.kinds.contains(attention::detail::kAttentionKind)) {
    return std::ranges::any_of(other.sites(),
                               [](const auto& site) { return site->was_recorded.load(); })
               ? "the pipeline replays the swap's calls from a graph"
               : "";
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
