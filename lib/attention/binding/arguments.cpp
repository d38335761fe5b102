#include "attention/binding/arguments.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <map>

#include "attention/kernels/flash_call.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

/// A role that is missing keeps its default.
using RoleValues = std::map<Role, c10::IValue>;

void add_options(RoleValues& values, const Binding& binding, const Problem& problem) {
  values[Role::dropout] = 0.0;
  values[Role::scale] = scale_of(problem);
  values[Role::grouped] = problem.heads != problem.kv_heads;
  values[Role::kv_heads] = problem.kv_heads;
  values[Role::return_sums] = problem.log_sum_exp.defined();
  if (problem.layout == Layout::paged || binding.needs(Role::block_size)) {
    values[Role::block_size] = problem.block_size;
  }
  if (problem.softcap > 0 || !binding.takes_none_for(Role::softcap)) {
    values[Role::softcap] = problem.softcap;
  }
  if (problem.sinks.defined() && binding.has(Role::sinks)) {
    // FlashAttention, which alone has the other names, takes them in the query's dtype.
    values[Role::sinks] = binding.find(Role::sinks)->name.starts_with("sinks")
                              ? problem.sinks
                              : problem.sinks.to(problem.dtype);
  }
  const bool heads_first = problem.layout == Layout::bhsd;
  values[Role::kv_layout] = values[Role::tensor_layout] = heads_first ? "HND" : "NHD";
  if (binding.has(Role::tensor_layout) &&
      binding.find(Role::tensor_layout)->plain_type() == "int") {
    values[Role::tensor_layout] = heads_first;
  }
}

void add_reach(RoleValues& values, const Binding& binding, const Problem& problem) {
  values[Role::causal] = problem.causal != Causal::none && !problem.ahead;
  values[Role::mask_type] =
      problem.causal == Causal::none ? 0 : (problem.causal == Causal::top_left ? 1 : 2);
  const bool has_sides = problem.window > 0 || problem.ahead ||
                         (binding.is_causal_by_window() && problem.causal != Causal::none);
  const std::int64_t right = sees_all_ahead(problem) ? -1 : problem.ahead.value_or(0);
  const Indices sides = has_sides ? Indices{problem.window - 1, right} : Indices{-1, -1};
  for (const auto& [role, value] : {std::pair{Role::window_left, c10::IValue(sides[0])},
                                    {Role::window_right, c10::IValue(sides[1])},
                                    {Role::window_sides, c10::IValue(sides)}}) {
    if (has_sides || !binding.takes_none_for(role)) {
      values[role] = value;
    }
  }
  if (problem.window > 0 || binding.needs(Role::window_keys)) {
    values[Role::window_keys] = problem.window;
  }
}

void add_mask(RoleValues& values, const Binding& binding, const Problem& problem) {
  if (binding.has(Role::mask) && problem.mask.defined()) {
    values[Role::mask] = problem.mask;
  } else if (const auto bias = aligned_bias(problem, problem.mask, problem.heads)) {
    values[Role::bias] = *bias;
  }
}

/// Beside a block table and lengths, FlashAttention 2 needs the offsets of keys, and both
/// FlashAttention 3 and the functions that default them refuse them.
bool wants_key_offsets(const Binding& binding, const Problem& problem) {
  const Argument* offsets = binding.find(Role::kv_offsets);
  if (problem.layout != Layout::paged || !binding.has(Role::kv_lengths) || offsets == nullptr ||
      offsets->is_required()) {
    return true;
  }
  return !offsets->default_value && binding.find(Role::block_table)->name != "page_table";
}

void add_sequences(RoleValues& values, const Binding& binding, const Problem& problem) {
  if (is_dense(problem.layout) || binding.takes_one_sequence()) {
    for (const auto& [role, length] :
         {std::pair{Role::q_length, problem.q_length}, {Role::kv_length, problem.kv_length}}) {
      if (!binding.takes_none_for(role)) {
        values[role] = length;
      }
    }
    return;
  }
  FlashCall call = flash_call_of(problem);
  if (problem.index_stride > 1) {
    for (std::optional<at::Tensor>* indices :
         {&call.q_offsets, &call.kv_offsets, &call.kv_lengths}) {
      if (indices->has_value()) {
        *indices = at::constant_pad_nd((*indices)->unsqueeze(1), {0, problem.index_stride - 1})
                       .select(1, 0);
      }
    }
  }
  if (problem.is_literal && call.block_table) {
    call.block_table = problem.block_table;
  }
  values[Role::q_length] = call.q_length;
  values[Role::kv_length] = call.kv_length;
  values[Role::offsets] = values[Role::q_offsets] = call.q_offsets;
  values[Role::kv_offsets] = wants_key_offsets(binding, problem) ? call.kv_offsets : std::nullopt;
  values[Role::kv_lengths] = call.kv_lengths;
  values[Role::block_table] = call.block_table;
}

c10::IValue parameter_or_default(const Binding& binding, const Argument& argument,
                                 const Params& params) {
  if (!params.contains(argument.name)) {
    if (const auto value =
            argument.default_value ? argument.default_value : neutral_value(argument);
        value || argument.is_optional()) {
      return value.value_or(c10::IValue());
    }
  }
  return read_parameter(binding.name(), argument, params);
}

}  // namespace

std::vector<c10::IValue> bind_arguments(const Binding& binding, const Problem& problem) {
  RoleValues values;
  add_options(values, binding, problem);
  add_reach(values, binding, problem);
  add_mask(values, binding, problem);
  add_sequences(values, binding, problem);
  std::vector<c10::IValue> bound(binding.arguments().size());
  for (std::size_t i = 0; i < bound.size(); ++i) {
    const Argument& argument = binding.arguments()[i];
    const auto found = values.find(binding.role_at(i));
    if (binding.role_at(i) == Role::parameter) {
      bound[i] = parameter_or_default(binding, argument, problem.params);
    } else if (found == values.end()) {
      bound[i] = argument.default_value.value_or(c10::IValue());
    } else if (found->second.isBool() && argument.plain_type() == "int") {
      bound[i] = static_cast<std::int64_t>(found->second.toBool());
    } else {
      bound[i] = found->second;
    }
  }
  return bound;
}

c10::IValue read_parameter(const std::string& function, const Argument& argument,
                           const Params& params) {
  const std::string& name = argument.name;
  if (!params.contains(name)) {
    throw InputError(fmt::format("{0} needs its argument '{1}': name the backend {0}+{1}=VALUE",
                                 function, name));
  }
  const std::string_view type = argument.plain_type();
  if (type == "int") {
    return params.get<std::int64_t>(name);
  }
  if (type == "float") {
    return params.get<double>(name);
  }
  if (type == "bool") {
    return params.get<bool>(name);
  }
  if (type == "str") {
    return params.get<std::string>(name);
  }
  throw InputError(fmt::format(
      "the argument '{}' of {} is a {}, and a parameter can set only an int, float, bool or str",
      name, function, argument.type));
}

}  // namespace torchlap::attention::detail
