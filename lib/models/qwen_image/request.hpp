#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/qwen_image/config.hpp"
#include "torchlap/core/workload.hpp"

namespace torchlap::models::qwen_image {

/// What a workload asks for.
struct Request {
  std::vector<std::string> prompts{};
  /// Set only where guidance is on.
  std::optional<std::string> negative_prompt{};
  double cfg_scale = 4;
  std::int64_t width = 512;
  std::int64_t height = 512;
  std::int64_t steps = 30;

  bool operator==(const Request&) const = default;
};

/// Throws InputError for a workload that this model cannot draw.
Request read_request(const Workload& workload, const Config& config);

/// About how many values a run holds at its peak, beside the weights.
double working_values(const Request& request, const Config& config);

}  // namespace torchlap::models::qwen_image
