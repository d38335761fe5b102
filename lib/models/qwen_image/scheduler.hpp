#pragma once

#include <cstdint>
#include <vector>

namespace torchlap::models::qwen_image {

/// The defaults are those of diffusers' FlowMatchEulerDiscreteScheduler.
struct SchedulerConfig {
  std::int64_t train_steps = 1000;
  /// Used when `dynamic_shift` is off.
  double shift = 1;
  /// Whether the shift follows the image's token count, along the line through the points below.
  bool dynamic_shift = false;
  std::int64_t base_tokens = 256;
  double base_shift = 0.5;
  std::int64_t max_tokens = 4096;
  double max_shift = 1.15;
  /// Whether that line gives the shift's logarithm.
  bool exponential = true;
  /// Above 0, the levels are stretched so that the last step starts from this one.
  double terminal = 0;
};

/// The `steps + 1` noise levels of flow matching, from 1 down to 0.
std::vector<float> noise_levels(const SchedulerConfig& config, std::int64_t steps,
                                std::int64_t image_tokens);

}  // namespace torchlap::models::qwen_image
