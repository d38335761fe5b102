#include "run/compiled_regions.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <string_view>

#include "attention/choice.hpp"
#include "attention/kernels/builtin.hpp"

namespace torchlap::detail {
namespace {

// The callbacks are plain function pointers.
thread_local int open_compiled_regions = 0;
thread_local bool entered_compiled_region = false;

struct CompiledRegion : at::ObserverContext {};

std::unique_ptr<at::ObserverContext> enter_operator_or_region(const at::RecordFunction& call) {
  const attention::Selection choice = attention::current_selection();
  if (!choice || attention::detail::is_native(choice->kernel)) {
    return nullptr;
  }
  const std::string_view name = call.name();
  if (name.starts_with("Torch-Compiled Region")) {
    ++open_compiled_regions;
    entered_compiled_region = true;
    return std::make_unique<CompiledRegion>();
  }
  if (open_compiled_regions > 0 && name.starts_with("aten::_scaled_dot_product_")) {
    choice->passed_over =
        "code from torch.compile calls the attention kernel that it was compiled with";
  }
  return nullptr;
}

}  // namespace

bool runs_compiled_code(const std::function<void()>& run) {
  const auto leave = [](const at::RecordFunction&, at::ObserverContext* region) {
    open_compiled_regions -= region != nullptr ? 1 : 0;
  };
  open_compiled_regions = 0;
  entered_compiled_region = false;
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(enter_operator_or_region, leave)
                                     .scopes({at::RecordScope::FUNCTION}));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  run();
  return entered_compiled_region;
}

}  // namespace torchlap::detail
