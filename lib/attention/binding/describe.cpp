// How a kernel's arguments were understood, in words.
#include <fmt/format.h>

#include "attention/binding/bound_kernel.hpp"
#include "attention/kernels/builtin.hpp"
#include "core/strings.hpp"

namespace torchlap::attention {
namespace detail {
namespace {

using Phrases = std::vector<std::string>;

Phrases those_that_hold(std::initializer_list<std::pair<const char*, bool>> phrases) {
  Phrases held;
  for (const auto& [phrase, holds] : phrases) {
    if (holds) {
      held.emplace_back(phrase);
    }
  }
  return held;
}

Phrases forms_of(const Binding& binding) {
  const bool single = binding.takes_one_sequence();
  return those_that_hold({{"dense", binding.takes_dense()},
                          {"varlen", binding.takes_varlen() && !single},
                          {"one sequence a call", single && !binding.takes_one_query()},
                          {"one query a call", binding.takes_one_query()},
                          {"paged", binding.takes_paged()}});
}

Phrases results_of(const Binding& binding) {
  return those_that_hold({{"the output", !binding.writes_output()},
                          {"the output through its argument", binding.writes_output()},
                          {"the log-sum-exp", binding.features().log_sum_exp}});
}

Phrases declined_by(const Binding& binding) {
  const bool masks = binding.takes_mask() && binding.takes_dense();
  const bool causal = binding.takes_causality();
  const Features features = binding.features();
  return those_that_hold({{"masks", !masks && !binding.takes_varlen()},
                          {"masks that packing cannot express", !masks && binding.takes_varlen()},
                          {"causal attention", !masks && !causal},
                          {"windows", !masks && !(causal && binding.takes_window())},
                          {"a custom scale", !binding.has(Role::scale)},
                          {"softcap", !features.softcap},
                          {"sinks", !features.sinks},
                          {"the log-sum-exp", !features.log_sum_exp}});
}

std::vector<KernelFact> describe_binding(const Binding& binding) {
  Phrases bound;
  Phrases parameters;
  Phrases unused;
  for (std::size_t i = 0; i < binding.arguments().size(); ++i) {
    const Argument& argument = binding.arguments()[i];
    const Role role = binding.role_at(i);
    if (role == Role::parameter) {
      const bool needed = argument.is_required() && !neutral_value(argument);
      parameters.push_back(argument.name + (needed ? " (required)" : ""));
    } else if (role == Role::unused || (role == Role::output && !binding.writes_output())) {
      unused.push_back(argument.name);
    } else {
      bound.push_back(fmt::format("{} ({})", argument.name, role_meaning(role)));
    }
  }
  const bool top_left = binding.usual_alignment() == Causal::top_left;
  const Phrases assumed = those_that_hold(
      {{"layout=bhsd unless given layout=bshd", binding.takes_dense()},
       {"align=top_left unless given align=bottom_right", binding.needs_alignment() && top_left},
       {"align=bottom_right unless given align=top_left", binding.needs_alignment() && !top_left}});
  std::vector<KernelFact> facts;
  for (const auto& [topic, phrases] : {std::pair{"takes", forms_of(binding)},
                                       {"binds", bound},
                                       {"gives", results_of(binding)},
                                       {"parameters", parameters},
                                       {"leaves out", unused},
                                       {"assumes", assumed},
                                       {"declines", declined_by(binding)}}) {
    if (!phrases.empty()) {
      facts.push_back({topic, torchlap::detail::join(phrases, ", ")});
    }
  }
  return facts;
}

}  // namespace
}  // namespace detail

std::vector<KernelFact> describe_arguments(const Kernel& kernel) {
  if (const detail::Binding* binding = detail::binding_of(kernel)) {
    return detail::describe_binding(*binding);
  }
  if (!detail::has_sdpa_signature(kernel)) {
    return {};
  }
  const detail::Phrases taken =
      detail::those_that_hold({{"the arguments of scaled_dot_product_attention", true},
                               {"softcap", kernel.features.softcap},
                               {"sinks", kernel.features.sinks}});
  return {{"takes", torchlap::detail::join(taken, ", ")},
          {"gives", kernel.features.log_sum_exp ? "the output, the log-sum-exp" : "the output"}};
}

}  // namespace torchlap::attention
