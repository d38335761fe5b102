#pragma once

#include <c10/util/irange.h>
#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>
#include <torch/nn/modules/transformerlayer.h>

#include <variant>

#include "torchlap/attention/multi_head.hpp"

namespace torchlap::attention {

/// Computes `layer.forward(...)` from the same weights, on this thread's kernel. libtorch's C++
/// layers write attention out as two products and a softmax, which no backend can take; this and
/// its overloads go through `at::scaled_dot_product_attention`. It gives the output alone, as no
/// kernel gives the attention weights. They all throw as `multi_head_attention` does.
inline at::Tensor forward(const torch::nn::MultiheadAttentionImpl& layer, const at::Tensor& query,
                          const at::Tensor& key, const at::Tensor& value,
                          const at::Tensor& key_padding_mask = {},
                          const at::Tensor& attn_mask = {}) {
  return multi_head_attention({.heads = layer.options.num_heads(),
                               .in_weight = layer.in_proj_weight,
                               .q_weight = layer.q_proj_weight,
                               .k_weight = layer.k_proj_weight,
                               .v_weight = layer.v_proj_weight,
                               .in_bias = layer.in_proj_bias,
                               .out_weight = layer.out_proj->weight,
                               .out_bias = layer.out_proj->bias,
                               .bias_k = layer.bias_k,
                               .bias_v = layer.bias_v,
                               .add_zero_attn = layer.options.add_zero_attn(),
                               .dropout = layer.is_training() ? layer.options.dropout() : 0.0},
                              query, key, value, key_padding_mask, attn_mask);
}

namespace detail {

template <class Layer>
at::Tensor feed_forward(Layer& layer, const at::Tensor& input) {
  const torch::nn::activation_t& activation = layer.options.activation();
  at::Tensor hidden = layer.linear1->forward(input);
  if (const auto* own = std::get_if<std::function<at::Tensor(const at::Tensor&)>>(&activation)) {
    hidden = (*own)(hidden);
  } else if (std::holds_alternative<torch::enumtype::kGELU>(activation)) {
    hidden = at::gelu(hidden);
  } else {
    hidden = at::relu(hidden);
  }
  return layer.linear2->forward(layer.dropout->forward(hidden));
}

}  // namespace detail

/// An encoder layer's `forward`, with its self-attention on this thread's kernel.
inline at::Tensor forward(torch::nn::TransformerEncoderLayerImpl& layer, const at::Tensor& src,
                          const at::Tensor& src_mask = {},
                          const at::Tensor& src_key_padding_mask = {}) {
  const at::Tensor own = forward(*layer.self_attn, src, src, src, src_key_padding_mask, src_mask);
  const at::Tensor x = layer.norm1->forward(src + layer.dropout1->forward(own));
  return layer.norm2->forward(x + layer.dropout2->forward(detail::feed_forward(layer, x)));
}

/// A decoder layer's `forward`, with its self-attention and cross-attention on this thread's
/// kernel.
inline at::Tensor forward(torch::nn::TransformerDecoderLayerImpl& layer, const at::Tensor& tgt,
                          const at::Tensor& memory, const at::Tensor& tgt_mask = {},
                          const at::Tensor& memory_mask = {},
                          const at::Tensor& tgt_key_padding_mask = {},
                          const at::Tensor& memory_key_padding_mask = {}) {
  const at::Tensor own = forward(*layer.self_attn, tgt, tgt, tgt, tgt_key_padding_mask, tgt_mask);
  at::Tensor x = layer.norm1->forward(tgt + layer.dropout1->forward(own));
  const at::Tensor cross =
      forward(*layer.multihead_attn, x, memory, memory, memory_key_padding_mask, memory_mask);
  x = layer.norm2->forward(x + layer.dropout2->forward(cross));
  return layer.norm3->forward(x + layer.dropout3->forward(detail::feed_forward(layer, x)));
}

/// An encoder's `forward`: each layer on this thread's kernel, and then its norm if it has one.
inline at::Tensor forward(torch::nn::TransformerEncoderImpl& encoder, at::Tensor src,
                          const at::Tensor& src_mask = {},
                          const at::Tensor& src_key_padding_mask = {}) {
  for (const std::size_t i : c10::irange(encoder.layers->size())) {
    src = forward(encoder.layers->at<torch::nn::TransformerEncoderLayerImpl>(i), src, src_mask,
                  src_key_padding_mask);
  }
  return encoder.norm.is_empty() ? src : encoder.norm.forward<at::Tensor>(src);
}

/// A decoder's `forward`: each layer on this thread's kernel, and then its norm if it has one.
inline at::Tensor forward(torch::nn::TransformerDecoderImpl& decoder, at::Tensor tgt,
                          const at::Tensor& memory, const at::Tensor& tgt_mask = {},
                          const at::Tensor& memory_mask = {},
                          const at::Tensor& tgt_key_padding_mask = {},
                          const at::Tensor& memory_key_padding_mask = {}) {
  for (const std::size_t i : c10::irange(decoder.layers->size())) {
    tgt = forward(decoder.layers->at<torch::nn::TransformerDecoderLayerImpl>(i), tgt, memory,
                  tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask);
  }
  return decoder.norm.is_empty() ? tgt : decoder.norm.forward<at::Tensor>(tgt);
}

/// A whole transformer's `forward`, on this thread's kernel. Throws c10::Error if its encoder or
/// its decoder is of a type of your own.
inline at::Tensor forward(torch::nn::TransformerImpl& model, const at::Tensor& src,
                          const at::Tensor& tgt, const at::Tensor& src_mask = {},
                          const at::Tensor& tgt_mask = {}, const at::Tensor& memory_mask = {},
                          const at::Tensor& src_key_padding_mask = {},
                          const at::Tensor& tgt_key_padding_mask = {},
                          const at::Tensor& memory_key_padding_mask = {}) {
  const at::Tensor memory = forward(model.encoder.get<torch::nn::TransformerEncoderImpl>(), src,
                                    src_mask, src_key_padding_mask);
  return forward(model.decoder.get<torch::nn::TransformerDecoderImpl>(), tgt, memory, tgt_mask,
                 memory_mask, tgt_key_padding_mask, memory_key_padding_mask);
}

}  // namespace torchlap::attention
