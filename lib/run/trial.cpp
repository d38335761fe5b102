#include <cstring>

#include "torchlap/run/pipeline.hpp"

namespace torchlap {
namespace {

/// The function that `trial.reset()` calls. The language cannot tell, but the Itanium C++ ABI can:
/// a pointer to a virtual member starts with its offset in the object's table, plus 1 on x86.
const void* reset_function_of(const Trial& trial) {
  const auto member = &Trial::reset;
  std::size_t offset = 0;
  std::memcpy(&offset, static_cast<const void*>(&member), sizeof offset);
  const void* const* table = nullptr;
  std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&trial), sizeof table);
  return table[offset / sizeof(void*)];
}

}  // namespace

// Not inline, so that a process has only one.
void Trial::reset() {}

bool Trial::needs_reset() const {
  struct WithoutReset : Trial {
    Outputs run(Lap& /*lap*/) override { return {}; }
  };
  return reset_function_of(*this) != reset_function_of(WithoutReset());
}

std::optional<std::string> Trial::check(const CheckContext& context) {
  return context.kernel_only ? std::nullopt
                             : context.compare(context.outputs, context.baseline, context.dtype);
}

}  // namespace torchlap
