#include "models/llm/decoding.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/decoder/layer_plans.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {

void require_valid(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    throw InputError(
        fmt::format("the temperature is {}, and must be 0 or more", sampling.temperature));
  }
  if (sampling.top_k < 0) {
    throw InputError(fmt::format("top-k is {}, and must be 0 or more", sampling.top_k));
  }
  if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1) {
    throw InputError(fmt::format("top-p is {}, and must be above 0 and at most 1", sampling.top_p));
  }
}

at::Tensor choose_tokens(const at::Tensor& logits, const Sampling& sampling,
                         const at::Generator& generator) {
  constexpr double kColdest = 1e-6;  // below it the scaled logits could overflow
  if (sampling.temperature < kColdest) {
    return logits.argmax(-1);
  }
  at::Tensor scores = logits.to(at::kFloat) / sampling.temperature;
  at::Tensor ids;
  if (sampling.top_k > 0 && sampling.top_k < scores.size(-1)) {
    std::tie(scores, ids) = scores.topk(sampling.top_k);
  } else if (sampling.top_p < 1) {
    std::tie(scores, ids) = scores.sort(-1, /*descending=*/true);
  }
  const at::Tensor chances = scores.softmax(-1);
  at::Tensor totals = chances.cumsum(-1);
  if (sampling.top_p < 1) {
    totals = chances.masked_fill(totals - chances >= sampling.top_p, 0).cumsum(-1);
  }
  // One draw a row, in (0, total]: it cannot land on a token with no chance.
  const at::Tensor total = totals.narrow(-1, -1, 1);
  const at::Tensor draw = (1 - at::empty_like(total).uniform_(0, 1, generator)) * total;
  const at::Tensor chosen = at::searchsorted(totals, draw).clamp_max(totals.size(-1) - 1);
  return (ids.defined() ? ids.gather(-1, chosen) : chosen).squeeze(-1);
}

Decoding::Decoding(const Decoder& decoder, const std::vector<Tokens>& prompts,
                   std::int64_t new_tokens)
    : decoder_(&decoder) {
  const PaddedBatch padded = pad(prompts, Padding::left, decoder.config());
  const at::Device device = decoder.options().device();
  prompt_length_ = padded.tokens.size(1);
  tokens_ = upload(at::constant_pad_nd(padded.tokens, {0, new_tokens}), device);
  // A row that has finished runs on with the others, and could pass the end of the context.
  const at::Tensor later =
      padded.positions.narrow(1, -1, 1) + at::arange(1, new_tokens + 1, at::kLong);
  positions_ =
      upload(at::cat({padded.positions, later.clamp_max(decoder.config().context - 1)}, 1), device);
  if (padded.valid.defined()) {
    valid_ = at::constant_pad_nd(padded.valid, {0, new_tokens}, true);
  }
  const std::int64_t short_context = decoder.config().rope_scaling.short_context();
  for (const Tokens& prompt : prompts) {
    if (std::ssize(prompt) <= short_context) {
      prefill_steps_.insert(short_context + 1 - std::ssize(prompt));
    }
  }
}

at::Tensor Decoding::logits(std::int64_t step, const DenseCache& cache,
                            const DenseGraphs* graphs) const {
  const std::int64_t end = prompt_length_ + step;
  const std::int64_t start = prefill_steps_.contains(step) || cache.empty() ? 0 : end - 1;
  const bool replays = graphs != nullptr && start > 0;
  const DenseSpan span{batch(), start, end - start,
                       valid_.defined() ? valid_.narrow(1, 0, end) : valid_, replays};
  const at::Tensor positions =
      offset_positions(decoder_->config(), positions_.slice(1, start, end));
  Step pass{.tokens = tokens_.slice(1, start, end).flatten(),
            .positions = positions.flatten(),
            .attend = dense_attention(*decoder_, span, cache),
            .valid = span.valid};
  if (span.length > 1) {
    pass.wanted =
        at::arange(span.length - 1, batch() * span.length, span.length, tokens_.options());
  }
  return decoder_->logits(replays ? graphs->forward(pass, start) : decoder_->forward(pass));
}

void Decoding::set(std::int64_t step, const at::Tensor& tokens) const {
  tokens_.select(1, prompt_length_ + step).copy_(tokens);
}

at::Tensor Decoding::output() const {
  return tokens_.slice(1, prompt_length_).clone(at::MemoryFormat::Contiguous);
}

std::int64_t tokens_to_generate(const std::vector<Tokens>& prompts, const LlmOptions& options,
                                const DecoderConfig& config) {
  if (options.max_new_tokens.value_or(1) < 1) {
    throw InputError(fmt::format("cannot generate {} new tokens", *options.max_new_tokens));
  }
  if (prompts.empty() || std::ranges::any_of(prompts, &Tokens::empty)) {
    throw InputError("the prompt is empty");
  }
  const std::int64_t longest = std::ssize(*std::ranges::max_element(prompts, {}, &Tokens::size));
  if (options.max_length && *options.max_length <= std::min(longest, config.context)) {
    throw InputError(fmt::format(
        "a prompt of {} tokens leaves no room to generate within the maximum length of {}", longest,
        *options.max_length));
  }
  if (longest >= config.context) {
    throw InputError(fmt::format(
        "a prompt of {} tokens leaves no room to generate within the model's context length of {}",
        longest, config.context));
  }
  const std::int64_t room =
      std::min(options.max_length.value_or(config.context), config.context) - longest;
  if (options.max_length) {
    return std::min(room, options.max_new_tokens.value_or(room));
  }
  if (options.max_new_tokens > room) {
    throw InputError(
        fmt::format("a prompt of {} tokens and {} new ones pass the model's context length of {}",
                    longest, *options.max_new_tokens, config.context));
  }
  return options.max_new_tokens.value_or(std::min(room, kDefaultNewTokens));
}

std::optional<std::string> check_logits(
    const CheckContext& context, const std::function<Outputs(const at::Tensor& tokens)>& replay) {
  const at::Tensor& tokens = context.baseline.at("tokens");
  const at::Tensor logits =
      (context.outputs.at("tokens").cpu().equal(tokens.cpu()) ? context.outputs : replay(tokens))
          .at("logits");
  if (!std::isfinite(logits.sum(at::kDouble).item<double>())) {
    return "some logits are not finite";
  }
  return context.compare({{"logits", logits}}, {{"logits", context.baseline.at("logits")}},
                         context.dtype);
}

}  // namespace torchlap::models
