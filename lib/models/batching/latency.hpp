#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "torchlap/models/batching.hpp"

namespace torchlap::models {

/// When one sequence's request arrived and each of its tokens came, from the start of the run.
struct Timeline {
  Seconds arrival{0};
  std::vector<Seconds> tokens{};
};

/// TTFT, TPOT and ITL as vLLM defines them, and goodput. A request is `returns` neighbouring
/// timelines, and counts when all of them meet the limits.
std::map<std::string, Metric> latency_metrics(std::span<const Timeline> timelines,
                                              std::int64_t returns, const LatencyLimits& limits);

}  // namespace torchlap::models
