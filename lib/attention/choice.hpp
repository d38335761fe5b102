#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "torchlap/attention/scope.hpp"

namespace torchlap::attention::detail {

/// One call on the chosen kernel, in the layout that the model used.
struct Call {
  const Problem& problem;
  const Attend& attend;
  const at::Tensor& query;
  const at::Tensor& key;
  const at::Tensor& value;

  at::Tensor run() const { return attend(query, key, value); }
};

/// Stands between a model and the kernel, and must run the call. Any thread may call it.
using Observer = std::function<at::Tensor(const Call&)>;

struct Choice {
  Kernel kernel;
  /// Added to the params of every problem.
  Params params;
  /// Looked up at each call, so that it also sees calls that were planned earlier.
  Observer observer;
  std::atomic<std::int64_t> calls{0};
  /// Whether the model asked which layouts the kernel takes, and so may be built round them.
  std::atomic<bool> layouts_read{false};
  /// Whether the kernel ran in place of libtorch's fused layer, which `native` runs as a whole.
  std::atomic<bool> replaced_fused_layer{false};
  std::atomic<bool> had_dropout{false};
  /// Why a hook left some attention call to libtorch, or null.
  std::atomic<const char*> passed_over{nullptr};

  /// Why the kernel declined a call. TorchScript turns Unsupported into another exception.
  std::optional<std::string> declined;
  /// Why a package's call failed. The package passes on only that it did.
  std::optional<std::string> hidden_error;
  std::mutex declined_mutex;
  /// Keeps the first reason.
  void decline(const std::string& reason);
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

/// `plan(problem)` on a choice. If `as_native` is set, `native` runs it in place of a plan.
Attend plan_on(const Selection& choice, const Problem& problem, Attend as_native = {});

/// The part of a run that a timed call belongs to: "decode", "prefill" or "attention".
const char* part_of_run(std::int64_t q_length, bool is_causal);
/// The part that holds the time of plans, where a model makes them apart from its calls.
inline constexpr const char* kPlanningPart = "planning";

}  // namespace torchlap::attention::detail
