#include "calls/swap.hpp"

#include <utility>

#include "calls/observer.hpp"
#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

thread_local NativeChoices* newest_choices = nullptr;
thread_local SwapMode mode_of_swaps = SwapMode::on;

}  // namespace

SwapMode swap_mode() noexcept { return mode_of_swaps; }
SwapMode exchange_swap_mode(SwapMode mode) noexcept { return std::exchange(mode_of_swaps, mode); }

at::Tensor Swap::run(const Call& call) {
  at::Tensor output = attempt([&] { return observer ? observer(call) : call.run(); });
  calls.fetch_add(1, std::memory_order_relaxed);
  return output;
}

void Swap::decline(const std::string& reason) {
  note_failure(Unsupported(reason));
  throw Unsupported(reason);
}

void Swap::note_failure(const std::exception& error) {
  // Only a run that ends well reports this.
  passed_over = "the kernel declined or failed, and the pipeline caught that";
  const std::scoped_lock lock(latest_->mutex);
  latest_->failure = {message_of(error), dynamic_cast<const Unsupported*>(&error) != nullptr};
  on_next_operator([latest = latest_] {
    const std::scoped_lock cleared(latest->mutex);
    latest->failure.reset();
  });
}

std::optional<KernelFailure> Swap::take_failure() {
  on_next_operator({});
  const std::scoped_lock lock(latest_->mutex);
  return std::exchange(latest_->failure, std::nullopt);
}

NativeChoices::NativeChoices() : outer_(std::exchange(newest_choices, this)) {}
NativeChoices::~NativeChoices() { newest_choices = outer_; }
NativeChoices* NativeChoices::current() { return newest_choices; }

std::string message_of(const std::exception& error) {
  const auto* from_libtorch = dynamic_cast<const c10::Error*>(&error);
  return std::string(
      trim(from_libtorch != nullptr ? from_libtorch->what_without_backtrace() : error.what()));
}

}  // namespace torchlap::detail
