#include "attention/binding/bound_kernel.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "attention/binding/alignment.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention {
namespace detail {

/// What names cannot say. One that is not stated is as in scaled_dot_product_attention.
struct Parts {
  std::optional<Layout> layout;
  std::optional<Causal> align;
};

namespace {

/// Whether the parameter is the second of its two values.
bool is_second_value(const Params& params, std::string_view name, std::string_view first,
                     std::string_view second) {
  const auto text = params.get<std::string>(name);
  if (text != first && text != second) {
    throw InputError(
        fmt::format("the parameter '{}' is '{}', but must be {} or {}", name, text, first, second));
  }
  return text == second;
}

/// Adds those that are still open. With no causal flag, `align` stays unread, and so is reported.
Parts with_parts_from(Parts parts, const Binding& binding, const Params& params) {
  if (!parts.layout && params.contains("layout")) {
    parts.layout = is_second_value(params, "layout", "bhsd", "bshd") ? Layout::bshd : Layout::bhsd;
  }
  if (!parts.align && binding.needs_alignment() && params.contains("align")) {
    parts.align = is_second_value(params, "align", "top_left", "bottom_right")
                      ? Causal::bottom_right
                      : Causal::top_left;
  }
  if (parts.layout == Layout::bhsd && !binding.takes_dense()) {
    throw InputError(fmt::format(
        "layout=bhsd does not fit {}, which takes packed tokens as [tokens, heads, dim]",
        binding.name()));
  }
  return parts;
}

/// Packed tensors have tokens before heads, so a function with heads first is given none.
std::vector<Layout> layouts_of(const Binding& binding, const Parts& parts) {
  std::vector<Layout> layouts;
  if (binding.takes_dense()) {
    if (parts.layout != Layout::bshd) {
      return {Layout::bhsd};
    }
    layouts.push_back(Layout::bshd);
  }
  if (binding.takes_varlen()) {
    layouts.push_back(Layout::varlen);
  }
  if (binding.takes_paged()) {
    layouts.push_back(Layout::paged);
  }
  return layouts;
}

}  // namespace

struct BoundPlanner {
  std::shared_ptr<const BoundFunction> function;
  Parts fixed{};
  std::shared_ptr<AlignmentTest> alignment = std::make_shared<AlignmentTest>();

  Attend operator()(const Problem& problem) const {
    const Binding& binding = function->binding;
    const Parts parts = with_parts_from(fixed, binding, problem.params);
    const Causal align = parts.align.value_or(binding.usual_alignment());
    Kernel direct{binding.name(),
                  [&](const Problem& own) { return plan_bound_call(function, align, own); },
                  layouts_of(binding, parts), binding.features()};
    if (parts.align) {
      alignment->require(direct, align, problem);
    }
    const auto takes = [&](Layout layout) {
      return std::ranges::count(direct.layouts, layout) > 0;
    };
    if (takes(Layout::varlen) && !binding.takes_mask() && has_effect(problem.mask)) {
      direct.layouts = {Layout::varlen};
    }
    return takes(problem.layout) ? direct.plan(problem) : plan(direct, problem);
  }
};

namespace {

PlanFunction plan_function_of(const BoundPlanner& planner) {
  return with_facts(planner, {.bound = std::make_shared<const BoundPlanner>(planner)});
}

}  // namespace

void take_parts(Kernel& kernel, Params& params) {
  if (!facts_of(kernel).bound) {
    return;
  }
  BoundPlanner planner = *facts_of(kernel).bound;
  const Binding& binding = planner.function->binding;
  const Parts stated = with_parts_from({}, binding, params);
  Params rest;
  for (auto& [name, value] : params.items()) {
    if (name == "layout") {
      planner.fixed.layout = stated.layout;
      if (std::ranges::count(binding.arguments(), name, &Argument::name) > 0) {
        rest.set(std::move(name), std::move(value));
      }
    } else if (name == "align" && stated.align) {
      planner.fixed.align = stated.align;
    } else {
      rest.set(std::move(name), std::move(value));
    }
  }
  params = std::move(rest);
  kernel.plan = plan_function_of(planner);
  kernel.layouts = layouts_of(binding, planner.fixed);
}

bool gets_causality_as_mask(const Kernel& kernel, const Problem& problem) {
  const Binding* binding = binding_of(kernel);
  return binding != nullptr && binding->takes_mask() && !binding->takes_causality() &&
         is_dense(problem.layout) && !problem.mask.defined() && limits_reach(problem);
}

const Binding* binding_of(const Kernel& kernel) {
  const BoundPlanner* planner = facts_of(kernel).bound.get();
  return planner == nullptr ? nullptr : &planner->function->binding;
}

}  // namespace detail

Kernel bound_kernel(Signature signature, Invoke invoke) {
  const auto function = std::make_shared<const detail::BoundFunction>(
      detail::BoundFunction{detail::Binding(std::move(signature)), std::move(invoke)});
  const detail::Binding& binding = function->binding;
  return {binding.name(), detail::plan_function_of({function}), detail::layouts_of(binding, {}),
          binding.features()};
}

}  // namespace torchlap::attention
