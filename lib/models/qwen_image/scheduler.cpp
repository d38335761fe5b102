#include "models/qwen_image/scheduler.hpp"

#include <cmath>

namespace torchlap::models::qwen_image {
namespace {

double shift_for(const SchedulerConfig& config, std::int64_t image_tokens) {
  if (!config.dynamic_shift) {
    return config.shift;
  }
  const double along = static_cast<double>(image_tokens - config.base_tokens) /
                       static_cast<double>(config.max_tokens - config.base_tokens);
  const double shift = std::lerp(config.base_shift, config.max_shift, along);
  return config.exponential ? std::exp(shift) : shift;
}

}  // namespace

std::vector<float> noise_levels(const SchedulerConfig& config, std::int64_t steps,
                                std::int64_t image_tokens) {
  const double shift = shift_for(config, image_tokens);
  const auto shifted = [&](std::int64_t step) {
    const double level = 1 - static_cast<double>(step) / static_cast<double>(steps);
    return shift * level / (1 + (shift - 1) * level);
  };
  // A single step starts from pure noise, and leaves nothing to stretch.
  const double stretch =
      config.terminal > 0 && steps > 1 ? (1 - config.terminal) / (1 - shifted(steps - 1)) : 1;

  std::vector<float> levels(steps + 1, 0.0F);
  for (std::int64_t step = 0; step < steps; ++step) {
    levels[step] = static_cast<float>(1 - (1 - shifted(step)) * stretch);
  }
  return levels;
}

}  // namespace torchlap::models::qwen_image
