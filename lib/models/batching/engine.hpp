#pragma once

#include "models/batching/paged_cache.hpp"
#include "models/batching/service.hpp"
#include "models/decoder/decode_graphs.hpp"
#include "models/decoder/dense.hpp"

namespace torchlap::models {

/// Requests join and leave at every step. Each call has a new scheduler, so it finds none of the
/// last call's prefixes in the cache. `graphs` may be null.
SchedulerCounts serve_continuously(Service& service, const SchedulerOptions& options,
                                   const PagedCache& cache, const DecodeGraphs* graphs);

/// Takes as many waiting sequences as the cache has rows, and runs them until the last one ends.
void serve_padded(Service& service, const DenseCache& cache);

}  // namespace torchlap::models
