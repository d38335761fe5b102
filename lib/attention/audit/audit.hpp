#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "attention/choice.hpp"
#include "tensors/compare.hpp"

namespace torchlap::attention::detail {

struct AuditOptions {
  /// The relative RMS error that the kernel may have.
  std::optional<double> tolerance{};
  /// The sum of `audit_cost` over the run's calls, so that the budget reaches the last of them.
  double cost = 0;
  /// For a kernel that has passed once: a tenth of the budget.
  bool brief = false;
  /// Other ranks make the same calls, so no clock may decide how often the kernel is called.
  bool in_step = false;
  std::uint64_t seed = 0;
  /// Where the first call that fails is saved, if anywhere.
  std::filesystem::path failing_call{};
};

/// Holds a kernel against the fp64 reference on a pipeline's real calls.
class Audit {
 public:
  explicit Audit(const Kernel& kernel, AuditOptions options = {});
  ~Audit();

  /// An Observer: runs the call, checks it, and returns the kernel's output.
  at::Tensor observe(const Call& call);

  /// The first fault, with its shapes, worst element and likely cause.
  std::optional<std::string> fault() const;
  /// The worst among the calls that were held against the reference.
  std::optional<torchlap::detail::Accuracy> accuracy() const;
  /// Whether the same inputs were seen to give different bits.
  bool saw_noise() const;
  /// The kernels that libtorch chose for `native`, or "".
  std::string chosen_kernels() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace torchlap::attention::detail
