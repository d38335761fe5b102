#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <functional>
#include <string_view>

namespace torchlap::detail {

/// One use of an operator, or of a region that libtorch records like one, such as compiled code.
struct OperatorCall {
  /// As in "aten::linear".
  std::string_view name;
  /// How many observed operators it runs inside. The model's own calls have 0.
  int depth = 0;
  /// At its start, if the observer asked for them.
  c10::ArrayRef<const c10::IValue> arguments{};
  /// At its end, if the observer asked for them.
  c10::ArrayRef<c10::IValue> outputs{};
  /// At its start. As in "Tensor", or "".
  std::string_view overload{};
};

inline bool is_compiled_region(const OperatorCall& call) {
  return call.name.starts_with("Torch-Compiled Region");
}

/// Whether, on a GPU, it is of the kind for which cuDNN uses TF32 by default.
inline bool calls_cudnn(const OperatorCall& call) {
  return call.name == "aten::convolution" || call.name == "aten::_cudnn_rnn";
}

/// Is given a run, and calls it once while it watches.
using Around = std::function<void(const std::function<void()>&)>;

using OnOperator = std::function<void(const OperatorCall&)>;

struct OperatorObserver {
  OnOperator start{};
  OnOperator end{};
  /// Each of these slows every operator.
  bool wants_arguments = false;
  bool wants_outputs = false;
};

/// Calls `run`, and tells the observer of the operators that this thread calls meanwhile. Such
/// calls may nest.
void observe_operators(const OperatorObserver& observer, const std::function<void()>& run);

/// The same for every thread's operators, of which it tells only the names. Threads may call the
/// observer at once. It hears of no end without its start. Such calls do not nest.
void observe_every_thread(const OperatorObserver& observer, const std::function<void()>& run);

/// Has `action` called once, when this thread next starts an ATen operator other than in the
/// unwinding of an exception. It replaces any earlier one, so an empty action cancels.
void on_next_operator(std::function<void()> action);

/// Calls `run`, and gives whether it computed gradients.
bool runs_backward_pass(const std::function<void()>& run);

}  // namespace torchlap::detail
