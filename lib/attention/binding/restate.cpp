#include "attention/binding/restate.hpp"

#include <fmt/format.h>

#include <cmath>

#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

[[noreturn]] void decline_for_lack(const Binding& binding, std::string_view what) {
  throw Unsupported(fmt::format("{} has no argument for {}", binding.name(), what));
}

/// What causality and the window do to a problem's sequences.
struct Reach {
  bool hides_keys = false;
  bool window_hides_keys = false;
  /// Each has as many queries as keys, so that the two alignments agree.
  bool square = true;
};

Reach reach_of(const Problem& problem) {
  Reach reach;
  Problem one{.causal = problem.causal, .window = problem.window, .ahead = problem.ahead};
  const bool dense = is_dense(problem.layout);
  for (std::int64_t i = 0; i < (dense ? 1 : problem.batch); ++i) {
    one.q_length = dense ? problem.q_length : length_at(problem.q_offsets, i);
    one.kv_length = dense ? problem.kv_length : length_at(problem.kv_offsets, i);
    if (one.q_length > 0 && one.kv_length > 0) {
      reach.hides_keys = reach.hides_keys || limits_reach(one);
      reach.window_hides_keys =
          reach.window_hides_keys || keys_in_reach(one, one.q_length - 1).first > 0;
      reach.square = reach.square && one.q_length == one.kv_length;
    }
  }
  return reach;
}

/// Says a causal problem with the function's own flags, or else leaves it and gives what they lack.
std::optional<std::string> say_with_flags(const Binding& binding, Causal align, bool square,
                                          Problem& problem) {
  if (problem.ahead && binding.has(Role::mask_type)) {
    return "a two-sided window's alignment";
  }
  if (!binding.takes_causality()) {
    return "causal attention";
  }
  if (problem.window > 0 && !binding.takes_window()) {
    return "a window";
  }
  if (problem.ahead && !sees_all_ahead(problem) && !binding.has(Role::window_sides) &&
      !binding.has(Role::window_right)) {
    return "a window's right side";
  }
  if (binding.has(Role::mask_type) || problem.causal == align) {
    return std::nullopt;
  }
  if (problem.causal == Causal::top_left && is_dense(problem.layout) && !problem.ahead &&
      problem.q_length < problem.kv_length) {
    // No query sees the later keys, and without them the two alignments agree.
    problem.kv_length = problem.q_length;
  } else if (!square) {
    return fmt::format("causal={} with unequal lengths: its flag is taken as align={}",
                       kCausalNames.at(static_cast<std::size_t>(problem.causal)),
                       kCausalNames.at(static_cast<std::size_t>(align)));
  }
  problem.causal = align;
  return std::nullopt;
}

void require_default_scale(const Binding& binding, const Problem& problem) {
  // A model may have worked it out in fp32.
  constexpr double kFloatRounding = 2e-7;
  if (std::abs(scale_of(problem) * std::sqrt(static_cast<double>(problem.head_dim)) - 1) >
      kFloatRounding) {
    decline_for_lack(binding, "a scale other than 1 / sqrt(head size)");
  }
}

void require_sequences(const Binding& binding, const Problem& packed) {
  if (binding.takes_one_query() && packed.q_length != 1) {
    decline_for_lack(binding, "more than one query");
  }
  if (binding.has(Role::offsets) && packed.q_offsets != packed.kv_offsets) {
    decline_for_lack(binding, "keys whose lengths are not the queries'");
  }
  if (!binding.takes_offsets() && packed.q_offsets.back() != packed.batch * packed.q_length) {
    decline_for_lack(binding, "sequences with different numbers of queries");
  }
}

/// What must be a tensor cannot be left out.
void require_given_tensors(const Binding& binding, const Problem& problem) {
  const Role mask = binding.has(Role::mask) ? Role::mask : Role::bias;
  for (const Role role : {Role::mask, Role::bias, Role::sinks}) {
    const bool given =
        role == Role::sinks ? problem.sinks.defined() : role == mask && problem.mask.defined();
    if (binding.needs(role) && !given) {
      throw Unsupported(fmt::format("{} needs its argument '{}', and this call has none",
                                    binding.name(), binding.find(role)->name));
    }
  }
}

void restate_masks(const Binding& binding, Causal align, Problem& problem) {
  const bool may_mask = binding.takes_mask() && is_dense(problem.layout);
  if (!may_mask && has_effect(problem.mask)) {
    decline_for_lack(binding, "a mask");
  }
  problem.mask = may_mask ? mask_on_device(problem) : at::Tensor();
  const Reach reach = reach_of(problem);
  problem.window = reach.window_hides_keys || (problem.is_literal && binding.takes_window())
                       ? problem.window
                       : 0;
  if ((reach.hides_keys || (problem.is_literal && problem.causal != Causal::none)) &&
      !problem.mask.defined()) {
    const auto lack = say_with_flags(binding, align, reach.square, problem);
    if (!lack) {
      return;
    }
    if (reach.hides_keys && !may_mask) {
      decline_for_lack(binding, *lack);
    }
  }
  if (reach.hides_keys) {
    problem.mask = with_reach(problem, problem.mask);
  }
  drop_reach(problem);
}

}  // namespace

Problem restate(const Binding& binding, Causal align, Problem problem) {
  if (!binding.has(Role::scale)) {
    require_default_scale(binding, problem);
  }
  if (!is_dense(problem.layout)) {
    require_sequences(binding, problem);
  }
  restate_masks(binding, align, problem);
  require_given_tensors(binding, problem);
  return problem;
}

}  // namespace torchlap::attention::detail
