#pragma once

#include <functional>
#include <map>
#include <optional>

#include <ATen/core/ivalue.h>
#include <algorithm>
#include "torchlap/timing/lap.hpp"

namespace torchlap::detail {

/// How often each value was seen.
template <class Value>
struct Tally : std::map<Value, std::int64_t> {
  std::optional<Value> commonest() const {
    const auto most =
        std::ranges::max_element(*this, {}, [](const auto& one) { return one.second; });
    return most == this->end() ? std::nullopt : std::optional(most->first);
  }
};

/// Adds a tensor's elements, if it holds floats. Quantised weights and single numbers say nothing
/// of the precision of the work, and are left out.
void tally_floats(const c10::IValue& value, Tally<at::ScalarType>& floats);

/// The coarsest dtype that this thread's operators may now round a float tensor's values to: its
/// own, autocast's, or fp16 for TF32, which has as many digits. libtorch allows TF32 in
/// convolutions by default, so that counts only in a run that `convolves`.
at::ScalarType precision_in_force(const at::Tensor& tensor, bool convolves);

/// The floats that a run's outermost operators took and gave. An operator may convert its operands
/// for its own purposes, so those inside it do not count.
struct FloatSurvey {
  void watch(const std::function<void()>& run);

  /// The coarser of the commonest dtypes of the operands and of the results, since a model in half
  /// precision widens some steps and the reverse is not done. Where that is wider than `expected`,
  /// `outputs` or `factors` in that dtype show that the run only widened its operands. Floats that
  /// an `autocast` made do not count. Nothing if there were no floats.
  std::optional<at::ScalarType> dtype_that_ran(at::ScalarType expected,
                                               std::optional<at::ScalarType> autocast,
                                               const Outputs& outputs) const;

  /// The dtype whose rounding the run's outputs may have. `expected` counts only if the run had
  /// floats of it, or hid its floats.
  at::ScalarType precision(at::ScalarType expected, const Outputs& outputs) const;

  Tally<at::ScalarType> operands;
  Tally<at::ScalarType> results;
  /// The operands of matrix products and convolutions.
  Tally<at::ScalarType> factors;
  /// The coarsest of autocast and TF32, where they were in force.
  std::optional<at::ScalarType> mode;
  std::int64_t outermost_operators = 0;
  bool ran_compiled_code = false;
  /// As a model in training mode does.
  bool ran_dropout = false;
};

}  // namespace torchlap::detail
