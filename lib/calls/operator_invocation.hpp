#pragma once

#include <c10/util/FunctionRef.h>

#include "torchlap/calls/replacement.hpp"

namespace torchlap::detail {

/// One call of an operator. The kernel and `original` must outlive it.
class OperatorInvocation : public Invocation {
 public:
  OperatorInvocation(const c10::FunctionSchema& schema, const PlannedOperator& kernel,
                     Stack arguments, c10::function_ref<void(Stack&)> original)
      : schema_(schema), kernel_(kernel), arguments_(std::move(arguments)), original_(original) {}

  /// Throws InputError if the saved arguments do not fit the schema.
  static std::unique_ptr<Invocation> restore(const c10::FunctionSchema& schema,
                                             PlannedOperator kernel, const SavedInvocation& saved);

  Decline run_swapped() override;
  void run_original() override;
  LayerValues inputs() const override;
  Tensors outputs() const override;
  std::optional<Tensors> repeat(Version version, const Tensors& inputs) const override;
  std::string settings() const override;

  Stack results;

 private:
  const c10::FunctionSchema& schema_;
  const PlannedOperator& kernel_;
  Stack arguments_;
  /// Null for the operator itself.
  c10::function_ref<void(Stack&)> original_;
  /// What `kernel_` refers to, in a call that was restored.
  std::unique_ptr<PlannedOperator> own_kernel_;
};

/// Runs a kernel, and turns the exceptions by which it may decline into their reason.
Decline run_kernel(const PlannedOperator& kernel, Stack& stack);

/// The tensors in these values and in their lists, but for undefined ones and Python's numbers.
Tensors tensors_in(c10::ArrayRef<c10::IValue> values);

}  // namespace torchlap::detail
