#include "run/backward_pass.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <atomic>

namespace torchlap::detail {

bool runs_backward_pass(const std::function<void()>& run) {
  // The callback is a plain function pointer, which on a GPU is called on autograd's own thread.
  static std::atomic<std::int64_t> nodes = 0;
  const auto count = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
    ++nodes;
    return nullptr;
  };
  const std::int64_t before = nodes;
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(count).scopes({at::RecordScope::BACKWARD_FUNCTION}));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  run();
  return nodes != before;
}

}  // namespace torchlap::detail
