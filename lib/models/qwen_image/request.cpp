#include "models/qwen_image/request.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models::qwen_image {
namespace {

constexpr std::int64_t kMaxSide = 16384;
constexpr std::int64_t kMaxSteps = 1000;
constexpr std::int64_t kMaxImagesInBatch = 1024;

}  // namespace

Request read_request(const Workload& workload, const Config& config) {
  const auto require = [&](bool holds, const std::string& otherwise) {
    if (!holds) {
      throw InputError(fmt::format("workload '{}': {}", printable(workload.name), otherwise));
    }
  };
  const Params& params = workload.params;
  Request request{.prompts = workload.prompts};
  require(!request.prompts.empty(), "it has no prompts");
  if (params.contains("batch")) {
    const auto batch = params.get<std::int64_t>("batch");
    require(batch >= 1 && batch <= kMaxImagesInBatch,
            fmt::format("the batch is {}, and must be from 1 to {}", batch, kMaxImagesInBatch));
    request.prompts.resize(batch);
    for (std::size_t i = 0; i < request.prompts.size(); ++i) {
      request.prompts[i] = workload.prompts[i % workload.prompts.size()];
    }
  }

  const std::int64_t unit = config.token_pixels();
  for (const auto& [name, side] :
       {std::pair{"width", &request.width}, {"height", &request.height}}) {
    *side = params.get(name, *side);
    require(*side > 0 && *side <= kMaxSide && *side % unit == 0,
            fmt::format("the {} is {}, and must be a multiple of {} up to {}", name, *side, unit,
                        kMaxSide));
  }
  request.steps = params.get("steps", request.steps);
  require(request.steps >= 1 && request.steps <= kMaxSteps,
          fmt::format("steps is {}, and must be from 1 to {}", request.steps, kMaxSteps));

  if (params.contains("negative_prompt")) {
    const auto negative_prompt = params.get<std::string>("negative_prompt");
    request.cfg_scale = params.get("cfg_scale", request.cfg_scale);
    require(std::isfinite(request.cfg_scale) && request.cfg_scale >= 1,
            fmt::format("cfg_scale is {}, and must be 1 or more", request.cfg_scale));
    if (request.cfg_scale > 1) {
      request.negative_prompt = negative_prompt;
    }
  }
  return request;
}

double working_values(const Request& request, const Config& config) {
  // In widths: a block holds its stream, Q, K, V and the MLP's four; the VAE's last level holds a
  // block's input, its norm, its two convolutions and their scratch space.
  constexpr double kPerToken = 12;
  constexpr double kPerPixel = 6;
  constexpr double kModulationsPerBlock = 12;

  const auto real = [](auto count) { return static_cast<double>(count); };
  const double pixels = real(request.prompts.size()) * real(request.width * request.height);
  const double tokens = pixels / std::pow(real(config.token_pixels()), 2);
  const double modulations = kModulationsPerBlock * real(config.transformer.layers * request.steps);
  return std::max((kPerToken * tokens + modulations) * real(config.transformer.width()),
                  kPerPixel * pixels * real(config.vae.base_width * config.vae.multipliers[0]));
}

}  // namespace torchlap::models::qwen_image
