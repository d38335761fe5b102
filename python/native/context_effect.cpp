#include "context_effect.hpp"

#include <algorithm>
#include <set>

#include <numeric>
#include "torchlap/attention/scope.hpp"
#include "torchlap/run/foreign_trial.hpp"

namespace torchlap::python {

/// What one cell's run showed.
struct Probed {
  std::string backend;
  /// All else that the backend sets.
  std::string setup;
  std::vector<const void*> contexts;
  std::size_t operators = 0;
  /// What it computed, as far as the check has shown.
  std::map<std::string, OutputFingerprint> outputs;
  double layer_errors = 0;
};

namespace {

bool is_native(const Backend& backend) {
  return !backend.attention || backend.attention->name == "native";
}

/// Whether one adds context managers to the other, or both add some to the same ones. Two that have
/// none in common may well be two ways to the same operators.
bool are_variants(const Probed& a, const Probed& b) {
  return a.setup == b.setup &&
         (a.contexts.empty() || b.contexts.empty() ||
          std::ranges::find_first_of(a.contexts, b.contexts) != a.contexts.end());
}

/// The two have the same operators and differ in their context managers.
void report_same_operators(const Probed& earlier, const Probed& own, bool is_variant,
                           CellResult& result) {
  if (std::ranges::includes(earlier.contexts, own.contexts)) {
    result.warnings.emplace_back("it called the very same operators as " + earlier.backend +
                                 ", whose context manager may have had no effect");
  } else if (result.status != Status::unused) {
    result.status = Status::unused;
    result.reason =
        "its context manager took no effect: the run called the very same operators as " +
        earlier.backend +
        (is_variant
             ? ", with the same values. The pipeline must reach a variant's layers through its "
               "model"
             : ". For one that acts in another way, give its Backend changes_operators=False");
  }
}

}  // namespace

struct ContextEffect::Shared {
  bool any_context = false;
  std::set<std::string> bound;
  /// The baseline is the first.
  std::vector<Probed> probed;
};

ContextEffect::ContextEffect(const Cell& cell)
    : cell_(cell), shared_(cell.shared<Shared>([] { return Shared(); })) {
  for (const Override& apply : cell.backend.overrides) {
    if (const auto* context = apply.target<detail::ForeignOverride>();
        context != nullptr && context->changes_operators) {
      contexts_.push_back(context->identity);
      changes_values_ = changes_values_ || context->changes_values;
    }
  }
  std::ranges::sort(contexts_);
  shared_->any_context = shared_->any_context || !contexts_.empty();
  shared_->bound.insert(cell.backend.name);
}

void ContextEffect::probe(const std::function<void()>& run, CellResult& result) const {
  Shared& shared = *shared_;
  if (!shared.any_context) {
    return;
  }
  if (shared.bound.size() == 1) {
    result.warnings.emplace_back(
        "nothing shows that its context manager took effect: that needs another backend in the "
        "same process and precision");
    return;
  }
  const Backend& backend = cell_.backend;
  // The hook adds views of its own.
  const attention::Scope scope(is_native(backend) ? attention::Selection()
                                                  : attention::current_selection());
  const std::string kernel = is_native(backend) ? "" : backend.attention->name;
  const Probed own{result.backend,
                   kernel + " " + backend.params.to_string(),
                   contexts_,
                   detail::digest_of_operators(run),
                   result.outputs,
                   std::transform_reduce(result.layers.begin(), result.layers.end(), 0.0,
                                         std::plus(), std::mem_fn(&LayerError::error))};
  if (own.operators == 0 && !contexts_.empty()) {
    result.warnings.emplace_back(
        "nothing shows that its context manager took effect: the run called no operator on this "
        "thread, and modes such as autocast do not reach other threads");
  }
  for (const Probed& earlier : shared.probed) {
    const bool is_baseline = &earlier == &shared.probed.front();
    // Without a check, nothing shows whether a variant has other weights.
    const bool other_values = own.outputs.empty() || own.outputs != earlier.outputs ||
                              own.layer_errors != earlier.layer_errors;
    if (!(changes_values_ && other_values) && own.operators != 0 &&
        own.operators == earlier.operators && own.contexts != earlier.contexts &&
        (is_baseline || are_variants(earlier, own))) {
      report_same_operators(earlier, own, changes_values_, result);
    }
  }
  if (result.status != Status::unused) {
    shared.probed.push_back(own);
  }
}

}  // namespace torchlap::python
