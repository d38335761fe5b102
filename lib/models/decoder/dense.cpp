#include "models/decoder/dense.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "models/decoder/layer_plans.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {

LayerPlans::LayerPlans(const Decoder& decoder, attention::Problem problem)
    : config_(&decoder.config()) {
  problem.device = decoder.options().device();
  problem.dtype = decoder.options().dtype().toScalarType();
  problem.heads = config_->heads;
  problem.kv_heads = config_->kv_heads;
  problem.head_dim = config_->head_dim;
  problem.causal = attention::Causal::bottom_right;
  const std::vector<bool>& windowed = config_->windowed;
  const std::int64_t narrowed =
      problem.kv_length > config_->window ? std::ranges::count(windowed, true) : 0;
  if (narrowed < config_->layers) {
    full_ = attention::plan(problem);
  }
  if (narrowed > 0) {
    problem.window = config_->window;
    windowed_ = attention::plan(problem);
  }
}

at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  return detail::ops_for(device).upload(tensor, device);
}

void require_in_vocabulary(const Tokens& tokens, const DecoderConfig& config) {
  for (const std::int64_t token : tokens) {
    if (token < 0 || token >= config.vocabulary) {
      throw InputError(
          fmt::format("the tokenizer gave the id {}, but the model's vocabulary has {} tokens",
                      token, config.vocabulary));
    }
  }
}

PaddedBatch pad(const std::vector<Tokens>& sequences, Padding side, const DecoderConfig& config) {
  std::int64_t length = 0;
  for (const Tokens& sequence : sequences) {
    require_in_vocabulary(sequence, config);
    length = std::max<std::int64_t>(length, std::ssize(sequence));
  }
  const at::Tensor zeros = at::zeros({std::ssize(sequences), length}, at::kLong);
  PaddedBatch batch{zeros, zeros.clone(), zeros.to(at::kBool)};
  for (std::int64_t row = 0; row < std::ssize(sequences); ++row) {
    const std::int64_t size = std::ssize(sequences[row]);
    const std::int64_t start = side == Padding::left ? length - size : 0;
    batch.tokens[row].narrow(0, start, size).copy_(at::tensor(sequences[row], at::kLong));
    batch.positions[row].narrow(0, start, size).copy_(at::arange(size, at::kLong));
    batch.valid[row].narrow(0, start, size).fill_(true);
  }
  if (batch.valid.all().item<bool>()) {
    batch.valid.reset();
  }
  return batch;
}

std::int64_t cache_bytes_per_token(const Decoder& decoder) {
  const DecoderConfig& config = decoder.config();
  return 2 * config.layers * config.kv_heads * config.head_dim *
         static_cast<std::int64_t>(decoder.options().dtype().itemsize());
}

double attended_cache_bytes(const Decoder& decoder, std::int64_t prompt_tokens,
                            std::int64_t new_tokens) {
  const DecoderConfig& config = decoder.config();
  const std::int64_t narrowed = std::ranges::count(config.windowed, true);
  std::int64_t keys = 0;
  for (std::int64_t length = prompt_tokens + 1; length < prompt_tokens + new_tokens; ++length) {
    keys += narrowed * std::min(length, config.window) + (config.layers - narrowed) * length;
  }
  return static_cast<double>(keys) * static_cast<double>(cache_bytes_per_token(decoder)) /
         static_cast<double>(config.layers);
}

DenseCache make_dense_cache(const Decoder& decoder, std::int64_t batch, std::int64_t capacity) {
  const DecoderConfig& config = decoder.config();
  require_memory(
      fmt::format("a KV cache for {} sequences of {} tokens", batch, capacity),
      static_cast<double>(batch * capacity) * static_cast<double>(cache_bytes_per_token(decoder)),
      decoder.options().device());
  return at::zeros({config.layers, batch, 2 * config.kv_heads, capacity, config.head_dim},
                   decoder.options())
      .unbind();
}

LayerAttention dense_attention(const Decoder& decoder, const DenseSpan& span,
                               const DenseCache& cache) {
  const std::int64_t total = span.start + span.length;
  attention::Problem problem{.batch = span.batch, .q_length = span.length, .kv_length = total};
  if (span.valid.defined()) {
    problem.mask = span.valid.unsqueeze(1).unsqueeze(1);
    if (span.length > 1) {
      problem.query_mask = span.valid.narrow(1, span.start, span.length);
    }
  }
  return [plans = LayerPlans(decoder, problem), &config = decoder.config(), span, total, cache](
             std::int64_t layer, const at::Tensor& qkv) {
    const std::int64_t heads = config.heads;
    const std::int64_t kv_heads = config.kv_heads;
    const at::Tensor all = qkv.view({span.batch, span.length, -1, config.head_dim}).transpose(1, 2);
    at::Tensor kv = all.narrow(1, heads, 2 * kv_heads);
    if (!cache.empty()) {
      if (!span.is_stored) {
        cache[layer].narrow(2, span.start, span.length).copy_(kv);
      }
      kv = cache[layer].narrow(2, 0, total);
    }
    return plans[layer](all.narrow(1, 0, heads), kv.narrow(1, 0, kv_heads),
                        kv.narrow(1, kv_heads, kv_heads))
        .transpose(1, 2)
        .reshape({qkv.size(0), -1});
  };
}

DenseGraphs::DenseGraphs(const Decoder& decoder, const DenseCache& cache,
                         const GraphCapturer& capture)
    : column_(at::zeros({1}, decoder.options().dtype(at::kLong))),
      graphs_(decoder, {cache.front().size(0)}, capture,
              [cache, column = column_, heads = decoder.config().heads](std::int64_t layer,
                                                                        const at::Tensor& qkv) {
                cache[layer].index_copy_(2, column, qkv.slice(1, heads).unsqueeze(2));
              }) {}

at::Tensor DenseGraphs::forward(const Step& step, std::int64_t column) const {
  column_.fill_(column);
  return graphs_.forward(step);
}

at::Tensor last_hidden_state(const Decoder& decoder, const PaddedBatch& batch) {
  const at::Device device = decoder.options().device();
  const DenseSpan span{
      .batch = batch.tokens.size(0), .length = batch.tokens.size(1), .valid = batch.valid};
  return decoder
      .forward({.tokens = upload(batch.tokens.flatten(), device),
                .positions =
                    upload(offset_positions(decoder.config(), batch.positions).flatten(), device),
                .attend = dense_attention(decoder, span, {}),
                .valid = span.valid})
      .view({span.batch, span.length, -1});
}

}  // namespace torchlap::models
