#include "context_effect.hpp"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <algorithm>

#include "context.hpp"
#include "torchlap/attention/scope.hpp"

namespace torchlap::python {
namespace {

// The callbacks are plain function pointers.
thread_local std::size_t operators_hash = 0;

void hash_operator(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  const auto add = [](const auto&... values) {
    operators_hash = c10::hash_combine(operators_hash, c10::get_hash(values...));
  };
  const std::string name = call.name();
  if (name.starts_with("TorchDynamo")) {  // it also looks into its cache where it compiles nothing
    return;
  }
  add(name, c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(), at::get_num_threads());
  for (const c10::IValue& output : call.outputs()) {
    if (!output.isTensor()) {
      continue;
    }
    const at::Tensor& tensor = output.toTensor();
    if (tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
        !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
      add(static_cast<int>(tensor.scalar_type()), tensor.sizes().vec(), tensor.strides().vec());
    }
  }
}

/// Of their names, order, modes and the forms of their outputs. 0 for no operator.
std::size_t hash_of_operators(const std::function<void()>& run) {
  operators_hash = 0;
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(nullptr, hash_operator)
                                     .needsOutputs(true)
                                     .scopes({at::RecordScope::FUNCTION}));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  run();
  return operators_hash;
}

}  // namespace

struct ContextEffect::Shared {
  bool any_context = false;
  std::string baseline;
  std::vector<const void*> contexts;
  std::size_t operators = 0;
};

ContextEffect::ContextEffect(const Cell& cell)
    : cell_(cell), shared_(cell.shared<Shared>([] { return Shared(); })) {
  for (const Override& apply : cell.backend.overrides) {
    if (const auto* context = apply.target<ContextOverride>();
        context != nullptr && context->changes_operators) {
      contexts_.push_back(context->make.get());
    }
  }
  std::ranges::sort(contexts_);
  shared_->any_context = shared_->any_context || !contexts_.empty();
}

void ContextEffect::probe(const std::function<void()>& run, CellResult& result) const {
  Shared& shared = *shared_;
  if (!shared.any_context || (!shared.baseline.empty() && contexts_ == shared.contexts)) {
    return;
  }
  // The hook adds views of its own.
  const bool is_native = cell_.backend.attention && cell_.backend.attention->name == "native";
  const attention::Scope scope(is_native ? attention::Selection() : attention::current_selection());
  const std::size_t operators = hash_of_operators(run);
  if (operators == 0 && !contexts_.empty()) {
    result.warnings.emplace_back(
        "nothing shows that its context manager took effect: the run called no operator on this "
        "thread, and modes such as autocast do not reach other threads");
  }
  if (shared.baseline.empty()) {
    shared = {true, result.backend, contexts_, operators};
    return;
  }
  if (operators == 0 || operators != shared.operators) {
    return;
  }
  if (std::ranges::includes(shared.contexts, contexts_)) {
    result.warnings.push_back("it called the very same operators as " + shared.baseline +
                              ", whose context manager may have had no effect");
    return;
  }
  result.status = Status::unused;
  result.reason = "its context manager took no effect: the run called the very same operators as " +
                  shared.baseline +
                  ". For one that acts in another way, give its Backend changes_operators=False";
}

}  // namespace torchlap::python
