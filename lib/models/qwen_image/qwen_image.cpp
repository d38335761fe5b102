#include "models/qwen_image/qwen_image.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "torchlap/attention/scope.hpp"

namespace torchlap::models::qwen_image {
namespace {

/// Pushes the velocity away from that of the negative prompt, and keeps each token's length.
at::Tensor guide(const at::Tensor& wanted, const at::Tensor& unwanted, double scale) {
  const auto length = [](const at::Tensor& x) {
    return at::linalg_vector_norm(x, 2, {-1}, /*keepdim=*/true);
  };
  at::Tensor pushed = at::lerp(unwanted, wanted, scale);
  return pushed.mul_(length(wanted) / length(pushed));
}

}  // namespace

QwenImage::QwenImage(const Config& config, const ComponentWeights& weights)
    : config_(config),
      text_encoder_(config.text_encoder, *weights.text_encoder, Decoder::Head::none),
      transformer_(config.transformer, *weights.transformer),
      vae_(config.vae, *weights.vae),
      weight_bytes_(weights.text_encoder->bytes() + weights.transformer->bytes() +
                    weights.vae->bytes()) {}

Texts QwenImage::prepare_texts(const std::vector<std::string>& prompts,
                               const PromptTokenizer& tokenize, std::int64_t rows,
                               std::int64_t columns) const {
  Texts texts;
  std::vector<Tokens> sequences;
  sequences.reserve(prompts.size());
  for (const std::string& prompt : prompts) {
    Tokens& tokens = sequences.emplace_back(tokenize(prompt));
    if (std::ssize(tokens) > kPreambleTokens + kMaxTextTokens) {
      tokens.resize(kPreambleTokens + kMaxTextTokens);
      ++texts.cut;
    }
    texts.lengths.push_back(std::ssize(tokens) - kPreambleTokens);
  }
  texts.batch = pad(sequences, Padding::right, config_.text_encoder);
  texts.rotations =
      joint_rotations(config_.transformer, std::ranges::max(texts.lengths), rows, columns)
          .to(text_encoder_.options().device());
  return texts;
}

Inputs QwenImage::prepare(const Request& request, const PromptTokenizer& tokenize,
                          std::uint64_t seed) const {
  const at::TensorOptions options = text_encoder_.options();
  const std::int64_t batch = std::ssize(request.prompts);
  const std::int64_t rows = request.height / config_.token_pixels();
  const std::int64_t columns = request.width / config_.token_pixels();

  Inputs inputs{.request = request,
                .prompts = prepare_texts(request.prompts, tokenize, rows, columns),
                .levels = noise_levels(config_.scheduler, request.steps, rows * columns)};
  if (request.negative_prompt) {
    inputs.negative = prepare_texts({*request.negative_prompt}, tokenize, rows, columns);
  }
  inputs.noise = at::randn({batch, config_.vae.latent_channels, rows, kPatch, columns, kPatch},
                           at::detail::createCPUGenerator(seed), at::kFloat)
                     .permute({0, 2, 4, 1, 3, 5})
                     .reshape({batch, rows * columns, -1})
                     .to(options);
  // Rounded to the model's dtype where diffusers rounds them, so that the images agree in bf16 too.
  const at::Tensor timesteps =
      at::tensor(inputs.levels).slice(0, 0, -1) * config_.scheduler.train_steps;
  inputs.timestep_features = timestep_features(timesteps.to(options.dtype()) / 1000).to(options);
  return inputs;
}

at::Tensor QwenImage::encode(const Texts& texts) const {
  const attention::Scope outside_the_backend{attention::Selection{}};
  return last_hidden_state(text_encoder_, texts.batch).slice(1, kPreambleTokens);
}

at::Tensor QwenImage::denoise(const Inputs& inputs, const at::Tensor& prompts,
                              const at::Tensor& negative, Lap& lap) const {
  const auto wanted =
      transformer_.condition(prompts, inputs.prompts.lengths, inputs.prompts.rotations);
  std::optional<ImageTransformer::Condition> unwanted;
  if (inputs.negative) {
    unwanted = transformer_.condition(negative.expand({prompts.size(0), -1, -1}),
                                      inputs.negative->lengths, inputs.negative->rotations);
  }
  const auto modulations = transformer_.modulations(inputs.timestep_features);

  at::Tensor latents = inputs.noise;
  for (std::int64_t step = 0; step < inputs.request.steps; ++step) {
    const auto stage = lap.stage("step");
    const auto predict = [&](const ImageTransformer::Condition& condition) {
      const auto forward = [&](const at::Tensor& x) {
        return transformer_.forward(x, condition, modulations, step);
      };
      return layer("transformer", forward, std::as_const(latents));
    };
    at::Tensor velocity = predict(wanted);
    if (unwanted) {
      velocity = guide(velocity, predict(*unwanted), inputs.request.cfg_scale);
    }
    // In half precision too, libtorch computes this sum in fp32.
    latents = latents.add(velocity, inputs.levels[step + 1] - inputs.levels[step]);
  }
  lap.count("steps", static_cast<double>(inputs.request.steps));
  return latents;
}

at::Tensor QwenImage::decode(const at::Tensor& latents, const Request& request) const {
  const attention::Scope outside_the_backend{attention::Selection{}};
  const std::int64_t batch = latents.size(0);
  const std::int64_t rows = request.height / config_.token_pixels();
  const std::int64_t columns = request.width / config_.token_pixels();
  return vae_.decode(latents.view({batch, rows, columns, -1, kPatch, kPatch})
                         .permute({0, 1, 4, 2, 5, 3})
                         .reshape({batch, rows * kPatch, columns * kPatch, -1}));
}

Outputs QwenImage::generate(const Inputs& inputs, Lap& lap) const {
  const c10::InferenceMode inference;
  at::Tensor prompts;
  at::Tensor negative;
  at::Tensor latents;
  lap.count("images", static_cast<double>(inputs.noise.size(0)));
  {
    const auto stage = lap.stage("encode");
    prompts = encode(inputs.prompts);
    if (inputs.negative) {
      negative = encode(*inputs.negative);
    }
  }
  {
    const auto stage = lap.stage("denoise");
    latents = denoise(inputs, prompts, negative, lap);
  }
  const auto stage = lap.stage("decode");
  return {{"latents", latents}, {"images", decode(latents, inputs.request)}};
}

}  // namespace torchlap::models::qwen_image
