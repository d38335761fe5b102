#pragma once

#include "core/json.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

Json paired_calls_to_json(const PairedCalls& paired);
/// Also reads the runs that mixed two kernels. Throws for values that give no estimate.
PairedCalls paired_calls_from_json(const Json& object);

}  // namespace torchlap::detail
