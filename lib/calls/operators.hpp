#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>

#include "torchlap/calls/replacement.hpp"

// Swapping operators in libtorch's dispatcher.
namespace torchlap::detail {

/// The operator `name` as a replacement for `target`. It must give the target's results and take
/// its arguments, of which it may leave out the last ones that have defaults. It gets any further
/// arguments from parameters of their names. Nothing if there is no such operator.
std::optional<Replacement> operator_replacement(const std::string& target, const std::string& name);

/// The operator `name` in place of the layers that match a pattern. Its first arguments are their
/// tensors, and it gets the others from parameters.
Replacement layer_replacement(const std::string& pattern, const std::string& name);

/// Declines a layer's call unless it has as many tensors as the kernel takes.
Decline require_tensors(const Stack& tensors, std::size_t taken);

/// From now on, calls of the operator go to its site on a thread that has an OperatorsSwapped. The
/// name "" hooks none, and only makes that class harmless.
void hook_operator(const std::string& name);

/// While it lives, the operators that this thread calls are the model's, and so may be swapped.
class OperatorsSwapped {
 public:
  OperatorsSwapped();

 private:
  std::optional<c10::impl::IncludeDispatchKeyGuard> hooks_;
};

/// Calls `own`, a model's shortcut for the operator `name`, unless a swap of that takes the call.
TORCHLAP_API at::Tensor as_operator(const char* name, c10::function_ref<at::Tensor()> own,
                                    c10::function_ref<Stack()> arguments);

/// The saved call of a replacement's operator. Throws InputError if it does not fit the schema.
std::unique_ptr<Invocation> restore_operator_call(const Replacement& replacement,
                                                  const SavedInvocation& saved,
                                                  const Params& params);

/// Whether a compiler is running this thread's operators only to see what they do.
bool is_being_traced();

}  // namespace torchlap::detail
