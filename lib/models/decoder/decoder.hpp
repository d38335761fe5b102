#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <vector>

#include "models/checkpoint/weights.hpp"
#include "models/decoder/config.hpp"
#include "models/decoder/linear.hpp"
#include "models/decoder/rope.hpp"
#include "torchlap/calls/layer.hpp"

namespace torchlap::models {

/// Stores a layer's keys and values, if there is a cache, and attends. It takes
/// [tokens, heads + 2 * kv_heads, head_dim], queries first, and gives [tokens, heads * head_dim].
using LayerAttention = std::function<at::Tensor(std::int64_t layer, const at::Tensor& qkv)>;

/// One pass through the decoder. The tokens of all sequences lie in one row, and only `attend`
/// knows which belong together. Tensors are int64, on the decoder's device.
struct Step {
  at::Tensor tokens{};
  /// Each with its sequence's `position_offset` added.
  at::Tensor positions{};
  LayerAttention attend{};
  /// The tokens whose hidden states are wanted. Undefined for all.
  at::Tensor wanted{};
  /// For the layer check: bool [batch, length], false for padding. Undefined if there is none.
  at::Tensor valid{};
};

/// The transformer of every family, for every kind of cache.
class Decoder {
 public:
  enum class Head : std::uint8_t { logits, none };

  /// What passes from layer to layer.
  struct State {
    at::Tensor hidden;  ///< [tokens, width]
    at::Tensor cos;     ///< [tokens, 1, rotated dimensions], with RoPE
    at::Tensor sin;
  };

  /// Finds the weights under any of the prefixes that transformers has used. Throws InputError.
  Decoder(DecoderConfig config, Weights& weights, Head head = Head::logits);

  const DecoderConfig& config() const { return config_; }
  at::TensorOptions options() const { return embedding_.options(); }
  /// The bytes of weights that a step reads in full, which leaves out embedding tables.
  std::int64_t step_bytes() const { return step_bytes_; }

  /// The last hidden state, after the final norm: [wanted tokens, width].
  at::Tensor forward(const Step& step) const;
  /// [tokens, vocabulary]
  at::Tensor logits(const at::Tensor& hidden) const {
    return torchlap::layer("lm_head", head_, hidden);
  }

  // The parts of `forward`, for a caller that records them into graphs.
  State embed(const at::Tensor& tokens, const at::Tensor& positions) const;
  at::Tensor before_attention(std::int64_t layer, const State& state) const;
  /// Changes `state.hidden` in place.
  void after_attention(std::int64_t layer, const State& state, const at::Tensor& attended) const;
  at::Tensor final_norm(const State& state) const {
    return normalize("norm", final_norm_, state.hidden);
  }

 private:
  struct Norm {
    at::Tensor weight;
    at::Tensor bias;  ///< Defined for a layer norm, and not for an RMS norm.
  };
  struct Layer {
    Norm attention_norm;
    Linear qkv;
    at::Tensor qk_norm;  ///< [heads + kv_heads, head_dim], in Qwen3
    Linear out;
    Norm mlp_norm;
    Linear up;  ///< In a gated MLP, the gate's rows and then the rest.
    Linear down;
  };

  at::Tensor run_layers(const Step& step) const;
  void load_gpt2(Weights& weights);
  void load_llama(Weights& weights);
  at::Tensor normalize(const char* name, const Norm& norm, const at::Tensor& hidden) const;

  DecoderConfig config_;
  at::Tensor embedding_;
  at::Tensor position_embedding_;
  std::optional<Rope> rope_;
  std::vector<Layer> layers_;
  std::vector<std::string> layer_names_;
  Norm final_norm_;
  Linear head_;
  std::int64_t step_bytes_ = 0;
};

}  // namespace torchlap::models
