#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "models/decoder/dense.hpp"
#include "models/qwen_image/config.hpp"
#include "models/qwen_image/prompt.hpp"
#include "models/qwen_image/request.hpp"
#include "torchlap/timing/lap.hpp"

namespace torchlap::models::qwen_image {

/// A batch of prompts, tokenized.
struct Texts {
  PaddedBatch batch;
  /// Of what the transformer sees of each.
  std::vector<std::int64_t> lengths;
  /// How many were cut to kMaxTextTokens.
  std::int64_t cut = 0;
  /// For the joint sequence, on the device.
  at::Tensor rotations;
};

/// What every run of one request starts from. A run leaves it as it is.
struct Inputs {
  Request request;
  Texts prompts;
  /// The one negative prompt, where guidance is on.
  std::optional<Texts> negative;
  at::Tensor noise;  ///< [batch, tokens, channels]
  std::vector<float> levels;
  at::Tensor timestep_features;
};

struct ComponentWeights {
  std::unique_ptr<Weights> text_encoder;
  std::unique_ptr<Weights> transformer;
  std::unique_ptr<Weights> vae;
};

/// The whole text-to-image model.
class QwenImage {
 public:
  QwenImage(const Config& config, const ComponentWeights& weights);

  const Config& config() const { return config_; }
  std::int64_t weight_bytes() const { return weight_bytes_; }

  /// The noise is what diffusers draws in fp32 from a CPU generator with this seed.
  Inputs prepare(const Request& request, const PromptTokenizer& tokenize, std::uint64_t seed) const;
  /// Gives `latents` and `images`.
  Outputs generate(const Inputs& inputs, Lap& lap) const;

 private:
  Texts prepare_texts(const std::vector<std::string>& prompts, const PromptTokenizer& tokenize,
                      std::int64_t rows, std::int64_t columns) const;
  at::Tensor encode(const Texts& texts) const;
  at::Tensor denoise(const Inputs& inputs, const at::Tensor& prompts, const at::Tensor& negative,
                     Lap& lap) const;
  at::Tensor decode(const at::Tensor& latents, const Request& request) const;

  Config config_;
  Decoder text_encoder_;
  ImageTransformer transformer_;
  VaeDecoder vae_;
  std::int64_t weight_bytes_;
};

}  // namespace torchlap::models::qwen_image
