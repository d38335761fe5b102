#include "attention/hooks/known_libtorch.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "torchlap/core/error.hpp"

namespace torchlap::attention::detail {

bool is_known_libtorch() {
  return TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= newest_known_minor;
}

void require_free_keys(const char* operator_name, std::span<const c10::DispatchKey> keys) {
  if (is_known_libtorch()) {
    return;
  }
  const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(operator_name, "");
  for (const c10::DispatchKey key : keys) {
    if (handle.hasKernelForDispatchKey(key)) {
      throw Unsupported(fmt::format(
          "{} is not hooked on libtorch {}, which is newer than this torchlap and has a {} kernel "
          "of its own for it",
          operator_name, TORCH_VERSION, c10::toString(key)));
    }
  }
}

}  // namespace torchlap::attention::detail
