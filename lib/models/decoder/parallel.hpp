#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace torchlap::models {

/// Shares 0 to `count` among libtorch's CPU threads, in ranges of at least `grain`.
void parallel_ranges(std::int64_t count, std::int64_t grain,
                     c10::function_ref<void(std::int64_t begin, std::int64_t end)> work);

}  // namespace torchlap::models
