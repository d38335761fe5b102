// How each family names and lays out its weights.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include "models/decoder/decoder.hpp"

namespace torchlap::models {
namespace {

/// The first prefix under which the weights have `name`.
std::string prefix_of(const Weights& weights, const char* name,
                      std::initializer_list<std::string> prefixes) {
  const auto* found = std::ranges::find_if(
      prefixes, [&](const std::string& prefix) { return weights.contains(prefix + name); });
  return found == prefixes.end() ? *prefixes.begin() : *found;
}

/// Projections of one input, each a name and its rows, stacked so that one product does for all.
Linear stacked(Weights& weights, const std::string& prefix,
               std::initializer_list<std::pair<const char*, std::int64_t>> parts, std::int64_t in,
               bool biased) {
  std::vector<at::Tensor> matrices;
  std::vector<at::Tensor> biases;
  for (const auto& [name, out] : parts) {
    matrices.push_back(weights.get(fmt::format("{}{}.weight", prefix, name), {out, in}));
    if (biased) {
      biases.push_back(weights.get(fmt::format("{}{}.bias", prefix, name), {out}));
    }
  }
  return {parts.size() == 1 ? matrices[0] : at::cat(matrices),
          biased ? at::cat(biases) : at::Tensor()};
}

Linear qkv_projection(Weights& weights, const std::string& prefix, const DecoderConfig& c) {
  const std::int64_t queries = c.heads * c.head_dim;
  const std::int64_t keys = c.kv_heads * c.head_dim;
  if (c.family == Family::phi3) {
    return stacked(weights, prefix, {{"qkv_proj", queries + 2 * keys}}, c.width, false);
  }
  return stacked(weights, prefix, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}},
                 c.width, c.attention_bias || c.family == Family::qwen2);
}

Linear gate_up_projection(Weights& weights, const std::string& prefix, const DecoderConfig& c) {
  if (c.family == Family::phi3) {
    return stacked(weights, prefix, {{"gate_up_proj", 2 * c.mlp_width}}, c.width, false);
  }
  return stacked(weights, prefix, {{"gate_proj", c.mlp_width}, {"up_proj", c.mlp_width}}, c.width,
                 c.mlp_bias);
}

}  // namespace

Decoder::Decoder(DecoderConfig config, Weights& weights, Head head) : config_(std::move(config)) {
  if (config_.family == Family::gpt2) {
    load_gpt2(weights);
  } else {
    load_llama(weights);
  }
  if (head == Head::logits) {
    head_.weight = config_.tied_embeddings
                       ? embedding_
                       : weights.get("lm_head.weight", {config_.vocabulary, config_.width});
    step_bytes_ += static_cast<std::int64_t>(head_.weight.nbytes());
  }
  for (const Layer& layer : layers_) {
    layer_names_.push_back(fmt::format("layers.{}", layer_names_.size()));
    for (const Linear* linear : {&layer.qkv, &layer.out, &layer.up, &layer.down}) {
      step_bytes_ += static_cast<std::int64_t>(linear->weight.nbytes());
    }
  }
}

void Decoder::load_gpt2(Weights& weights) {
  const std::int64_t width = config_.width;
  const auto norm = [&](const std::string& name) {
    return Norm{weights.get(name + ".weight", {width}), weights.get(name + ".bias", {width})};
  };
  const auto transposed = [&](const std::string& name, std::int64_t in, std::int64_t out) {
    return Linear{weights.get(name + ".weight", {in, out}).t().contiguous(),
                  weights.get(name + ".bias", {out})};
  };
  const std::string root = prefix_of(weights, "wte.weight", {"transformer.", ""});
  embedding_ = weights.get(root + "wte.weight", {config_.vocabulary, width});
  position_embedding_ = weights.get(root + "wpe.weight", {config_.context, width});
  for (std::int64_t index = 0; index < config_.layers; ++index) {
    const std::string layer = fmt::format("{}h.{}.", root, index);
    layers_.push_back({.attention_norm = norm(layer + "ln_1"),
                       .qkv = transposed(layer + "attn.c_attn", width, 3 * width),
                       .out = transposed(layer + "attn.c_proj", width, width),
                       .mlp_norm = norm(layer + "ln_2"),
                       .up = transposed(layer + "mlp.c_fc", width, config_.mlp_width),
                       .down = transposed(layer + "mlp.c_proj", config_.mlp_width, width)});
  }
  final_norm_ = norm(root + "ln_f");
}

void Decoder::load_llama(Weights& weights) {
  const DecoderConfig& c = config_;
  const auto norm = [&](const std::string& name) {
    return Norm{weights.get(name + ".weight", {c.width}), {}};
  };
  const auto head_norm = [&](const std::string& name, std::int64_t heads) {
    return weights.get(name + ".weight", {c.head_dim}).expand({heads, c.head_dim});
  };
  const std::string root = prefix_of(
      weights, "embed_tokens.weight",
      {"model.", "", "model.language_model.", "language_model.", "language_model.model."});
  const std::int64_t queries = c.heads * c.head_dim;
  embedding_ = weights.get(root + "embed_tokens.weight", {c.vocabulary, c.width});
  rope_.emplace(c, weights.device());
  for (std::int64_t index = 0; index < c.layers; ++index) {
    const std::string layer = fmt::format("{}layers.{}.", root, index);
    const std::string attention = layer + "self_attn.";
    layers_.push_back(
        {.attention_norm = norm(layer + "input_layernorm"),
         .qkv = qkv_projection(weights, attention, c),
         .out = stacked(weights, attention, {{"o_proj", c.width}}, queries, c.attention_bias),
         .mlp_norm = norm(layer + "post_attention_layernorm"),
         .up = gate_up_projection(weights, layer + "mlp.", c),
         .down =
             stacked(weights, layer + "mlp.", {{"down_proj", c.width}}, c.mlp_width, c.mlp_bias)});
    if (c.family == Family::qwen3) {
      layers_.back().qk_norm = at::cat(
          {head_norm(attention + "q_norm", c.heads), head_norm(attention + "k_norm", c.kv_heads)});
    }
  }
  final_norm_ = norm(root + "norm");
}

}  // namespace torchlap::models
