#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include "calls/swap.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/calls/replacement.hpp"

namespace torchlap::detail {

/// What became of the calls of one run.
struct SiteCounts {
  std::int64_t taken = 0;
  std::int64_t declined = 0;
};

/// A replacement in one cell. A call that it declines runs on the original.
class Site : public Swap {
 public:
  /// Unless it `replaces`, it only times the original, for the other side of a comparison.
  Site(std::shared_ptr<const Replacement> its_replacement, const Params& params,
       bool its_replaces = true);

  const std::string& target() const { return replacement->target; }
  void take(Invocation& call);
  /// The counts since this was last asked.
  SiteCounts take_counts() { return {calls.exchange(0), declined_.exchange(0)}; }
  /// Why it first declined a call, or "".
  std::string first_decline() const;

  std::shared_ptr<const Replacement> replacement;
  bool replaces;
  /// The same for two sites that run the same kernel. Empty unless it `replaces`.
  std::string key;
  /// Of an operator; else null.
  const c10::FunctionSchema* schema = nullptr;
  /// Of an operator or a layer.
  PlannedOperator planned;
  /// Whether compiled code that holds the kernel has run. Its calls are not seen.
  std::atomic<bool> is_compiled_in = false;
  /// The same since a sample began.
  std::atomic<bool> ran_compiled = false;
  /// Whether it has taken a call that was being recorded into a graph, whose replays are not seen.
  std::atomic<bool> was_recorded = false;
  /// Set for the runs that look out for that.
  DeviceOps* recording_device = nullptr;
  /// Whether an observed call gave no gradient to inputs that require one.
  std::atomic<bool> cut_gradients = false;
  /// Of the latest untimed run, and of the one that was audited.
  SiteCounts latest;
  SiteCounts audited;
  /// How many calls the audit held against the reference.
  std::int64_t checked_calls = 0;

 private:
  Decline run_observed(Invocation& call);

  std::atomic<std::int64_t> declined_ = 0;
  mutable std::mutex mutex_;
  std::string first_decline_;
};

/// libtorch hands this on to the threads that work for a thread, such as autograd's.
struct Sites : c10::DebugInfoBase {
  std::vector<std::shared_ptr<Site>> all;
};

/// While it lives, the sites are in force on this thread. Operators also need an OperatorsSwapped.
class SitesInForce {
 public:
  explicit SitesInForce(std::shared_ptr<Sites> sites);
  SitesInForce(const SitesInForce&) = delete;
  SitesInForce& operator=(const SitesInForce&) = delete;
  ~SitesInForce();

 private:
  bool followed_layers_;
  c10::DebugInfoGuard guard_;
};

/// The last site in force that `matches`, and that this thread is not inside for `callee`. Null if
/// swaps are off.
Site* find_site(c10::function_ref<bool(const Site&)> matches, const void* callee = nullptr);

/// The keys of the sites that are in force.
std::string key_of_sites();

/// The sizes of the first few tensors, as in "[1x576] [1536x576]".
std::string shape_text(const LayerValues& inputs, std::size_t tensors);

}  // namespace torchlap::detail
