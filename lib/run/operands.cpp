#include "run/operands.hpp"

namespace torchlap::detail {

c10::ArrayRef<const c10::IValue> operands_of(const at::RecordFunction& call) {
  return call.inputs();
}

}  // namespace torchlap::detail
