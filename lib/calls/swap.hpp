#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "calls/call.hpp"
#include "torchlap/calls/replacement.hpp"

namespace torchlap::detail {

/// Stands between a model and a kernel, and must run the call. Any thread may call it.
using CallObserver = std::function<at::Tensor(const Call&)>;

/// Why a kernel gave no output.
struct KernelFailure {
  std::string reason;
  /// It threw Unsupported, and so is not at fault.
  bool declined = false;
};

/// A backend's kernel in the place of one kind of call, and what became of those calls.
class Swap {
 public:
  /// Runs the call, through the observer if there is one.
  at::Tensor run(const Call& call);

  /// Runs the kernel's own work, such as its planning, and notes an exception on its way out.
  template <class Work>
  auto attempt(const Work& work) {
    try {
      return work();
    } catch (const std::exception& error) {
      note_failure(error);
      throw;
    }
  }
  /// Notes the reason and throws it as Unsupported.
  [[noreturn]] void decline(const std::string& reason);
  /// The kernel's latest failure, unless the pipeline caught it and went on. TorchScript, packages
  /// and Python each put an exception of their own in its place, so only this tells what it was.
  std::optional<KernelFailure> take_failure();

  /// Looked up at each call, so that it also sees calls that were planned earlier.
  CallObserver observer;
  std::atomic<std::int64_t> calls{0};
  /// Why some call did not run on the kernel, or null.
  std::atomic<const char*> passed_over{nullptr};
  /// Whether the kernel is libtorch's own choice.
  bool is_native = false;
  /// Whether the kernel comes with torchlap, and so is known to keep no state between calls.
  bool is_builtin = false;
  /// What it would take to audit every call of the cold run.
  std::atomic<double> audit_cost = 0;

 private:
  struct LatestFailure {
    std::mutex mutex;
    std::optional<KernelFailure> failure;
  };
  void note_failure(const std::exception& error);

  /// Shared with the thread that failed, which clears it at its next operator.
  std::shared_ptr<LatestFailure> latest_ = std::make_shared<LatestFailure>();
};

/// While it lives, the swap's calls go through `observer`.
class ObservedSwap {
 public:
  ObservedSwap(Swap& swap, CallObserver observer) : swap_(swap) {
    swap.observer = std::move(observer);
  }
  ObservedSwap(const ObservedSwap&) = delete;
  ObservedSwap& operator=(const ObservedSwap&) = delete;
  ~ObservedSwap() { swap_.observer = nullptr; }

 private:
  Swap& swap_;
};

SwapMode swap_mode() noexcept;

/// While it lives, this thread does torchlap's own work, which no backend may change.
class SwapsOff {
 public:
  SwapsOff() : before_(exchange_swap_mode(SwapMode::off)) {}
  SwapsOff(const SwapsOff&) = delete;
  SwapsOff& operator=(const SwapsOff&) = delete;
  ~SwapsOff() { exchange_swap_mode(before_); }

 private:
  SwapMode before_;
};

/// While it lives, it collects the names of the kernels that libtorch chooses on this thread.
class NativeChoices {
 public:
  NativeChoices();
  NativeChoices(const NativeChoices&) = delete;
  NativeChoices& operator=(const NativeChoices&) = delete;
  ~NativeChoices();

  /// This thread's newest, or null. Finding a name takes time, so a kernel asks this first.
  static NativeChoices* current();

  std::set<std::string> names;

 private:
  NativeChoices* outer_;
};

/// An exception's text, without libtorch's backtrace.
std::string message_of(const std::exception& error);

}  // namespace torchlap::detail
