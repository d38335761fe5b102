#pragma once

#include <filesystem>
#include <mutex>

#include "calls/coverage.hpp"
#include "calls/swap.hpp"

namespace torchlap::detail {

struct AuditOptions {
  /// The relative RMS error that the kernel may have.
  std::optional<double> tolerance{};
  /// The sum of `audit_cost` over the run's calls, so that the budget reaches the last of them.
  double cost = 0;
  /// For a kernel that has passed once: a tenth of the budget.
  bool brief = false;
  /// Other ranks make the same calls, so no clock may decide how often the kernel is called.
  bool in_step = false;
  /// The tensors are those of every timed call, and nothing else reads them.
  bool owns_inputs = false;
  std::uint64_t seed = 0;
  /// Where the first call that fails is saved, if anywhere.
  std::filesystem::path failing_call{};
};

/// While it lives, it holds a swap's kernel against the fp64 reference on the calls that it gets.
/// Ask for the findings once those calls have ended.
class Audit {
 public:
  explicit Audit(Swap& swap, AuditOptions options = {});

  /// The first fault, with its shapes, worst element and likely cause.
  std::optional<std::string> fault() const;
  /// Whether that fault is only more error than is allowed, with no mistake behind it.
  bool is_only_lossy() const { return excess_ && !fault_; }
  /// The worst among the calls that were held against the reference.
  std::optional<Accuracy> accuracy() const { return accuracy_; }
  /// How many calls were held against the reference.
  std::int64_t checked_calls() const { return checked_; }
  /// Whether the same inputs were seen to give different bits.
  bool saw_noise() const { return noisy_; }
  /// The kernels that libtorch chose for `native`, or "".
  std::string chosen_kernels() const;

 private:
  /// What is to be done with one call.
  struct Turn {
    /// From 1.
    std::int64_t number;
    /// Nothing if the budget passes over it.
    std::optional<Scrutiny> scrutiny;
    std::optional<double> tolerance;
    /// False once there is a fault, or the pipeline has given the kernel values that are not
    /// finite.
    bool tests_finite;
  };

  /// Runs the call, checks it, and returns the kernel's output.
  at::Tensor observe(const Call& call);
  Turn next_turn(const Call& call);
  at::Tensor run_noting_choices(const Call& call);
  /// Returns whether the call passed. `before` is a copy of its inputs, or empty.
  bool check(const Call& call, const at::Tensor& output, const Tensors& before, const Turn& turn);
  void record(const Call& call, std::int64_t number, const Inspection& found);

  bool native_;
  AuditOptions options_;
  std::mutex mutex_;
  Coverage coverage_;
  std::int64_t calls_ = 0;
  std::int64_t checked_ = 0;
  std::set<std::string> choices_;
  std::optional<std::string> fault_;
  std::optional<std::string> excess_;
  std::optional<Accuracy> accuracy_;
  bool noisy_ = false;
  bool inherits_nan_ = false;
  ObservedSwap observed_;
};

}  // namespace torchlap::detail
