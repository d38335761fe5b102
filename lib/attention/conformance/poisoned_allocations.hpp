#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <limits>
#include <string_view>

namespace torchlap::attention::detail {

inline constexpr double kPoison = std::numeric_limits<double>::quiet_NaN();

/// While it lives, this thread's `at::empty` and its relatives give NaN. Fresh memory tends to hold
/// zeros or the last output, and either can pass for the answer. It has a callback of its own,
/// since the tasks that a kernel launches inherit that, and inherit no observer of operators.
class PoisonedAllocations {
 public:
  PoisonedAllocations()
      : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(nullptr, poison)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {}
  PoisonedAllocations(const PoisonedAllocations&) = delete;
  PoisonedAllocations& operator=(const PoisonedAllocations&) = delete;
  ~PoisonedAllocations() { at::removeCallback(handle_); }

 private:
  static void poison(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    const std::string_view name = call.name();
    if ((name != "aten::empty" && name != "aten::empty_strided") || call.outputs().empty()) {
      return;
    }
    const at::Tensor& tensor = call.outputs().front().toTensor();
    if (tensor.is_floating_point()) {
      const at::DisableRecordFunctionGuard unrecorded;
      tensor.fill_(kPoison);
    }
  }

  at::CallbackHandle handle_;
};

}  // namespace torchlap::attention::detail
