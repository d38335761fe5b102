#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <limits>
#include <string_view>

namespace torchlap::attention::detail {

inline constexpr double kPoison = std::numeric_limits<double>::quiet_NaN();

/// Inside `work`, this thread's `at::empty` and its relatives give NaN. Fresh memory tends to hold
/// zeros or the last output, and either can pass for the answer. It has a callback of its own,
/// since the tasks that a kernel launches inherit that, and inherit no observer of operators.
inline at::Tensor with_poisoned_allocations(const std::function<at::Tensor()>& work) {
  const auto poison = [](const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    const std::string_view name = call.name();
    if ((name == "aten::empty" || name == "aten::empty_strided") && !call.outputs().empty() &&
        call.outputs().front().toTensor().is_floating_point()) {
      const at::DisableRecordFunctionGuard unrecorded;
      call.outputs().front().toTensor().fill_(kPoison);
    }
  };
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(nullptr, poison)
                                     .needsOutputs(true)
                                     .scopes({at::RecordScope::FUNCTION}));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  return work();
}

}  // namespace torchlap::attention::detail
