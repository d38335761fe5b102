#pragma once

#include <atomic>

#include "attention/call.hpp"
#include "calls/swap.hpp"
#include "torchlap/attention/scope.hpp"

namespace torchlap::attention::detail {

/// An attention kernel in the place of a model's attention calls.
struct Choice : torchlap::detail::Swap {
  Kernel kernel;
  /// Added to the params of every problem.
  Params params;
  /// Whether the model asked which layouts the kernel takes, and so may be built round them.
  std::atomic<bool> layouts_read{false};
  /// Whether the kernel ran in place of libtorch's fused layer, which `native` runs as a whole.
  std::atomic<bool> replaced_fused_layer{false};
  std::atomic<bool> had_dropout{false};
};

/// While one lives, the operators that this thread calls are the work of a chosen kernel.
class InsideKernel {
 public:
  InsideKernel();
  InsideKernel(const InsideKernel&) = delete;
  InsideKernel& operator=(const InsideKernel&) = delete;
  ~InsideKernel();
};

/// Whether this thread is inside a kernel, or in a part of the model that is kept from the chosen
/// kernel on purpose, by a null Scope inside the choice's.
bool is_accounted_for();

/// A choice of `kernel` that is not yet in force. It installs the hooks.
Selection choose(Kernel kernel);

/// `plan(problem)` on a choice. If `as_native` is set, `native` runs it in place of a plan.
Attend plan_on(const Selection& choice, const Problem& problem, Attend as_native = {});

/// The part of a run that a timed call belongs to: "decode", "prefill" or "attention".
const char* part_of_run(std::int64_t q_length, bool is_causal);
/// The part that holds the time of plans, where a model makes them apart from its calls.
inline constexpr const char* kPlanningPart = "planning";

}  // namespace torchlap::attention::detail
