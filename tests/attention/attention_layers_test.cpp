#include <c10/util/ScopeExit.h>

#include "attention/hooks/known_libtorch.hpp"
#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "torchlap/attention/nn.hpp"
#include "torchlap/catch2/conforms.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::layer_tests {
namespace {

namespace nn = torch::nn;

constexpr double kLayerTolerance = 1e-4;

/// libtorch starts biases at zero, which would hide a bias that is left out.
template <class Holder>
Holder with_random_weights(Holder module) {
  const at::NoGradGuard no_gradients;
  for (const at::Tensor& weight : module->parameters()) {
    weight.normal_(0, 0.4);
  }
  module->eval();
  return module;
}

/// A built-in kernel that counts its calls.
attention::Kernel counting_kernel(int& calls, const std::string& name = "flash") {
  const attention::Kernel kernel = attention::find_kernel(name).value();
  return {"counting", [&calls, kernel](const attention::Problem& problem) {
            ++calls;
            return attention::plan(kernel, problem);
          }};
}

/// Bool [2, keys]: the second sequence ends two keys early.
at::Tensor padding_of(std::int64_t keys) {
  return at::arange(keys, at::kLong).ge(at::tensor({keys, keys - 2}, at::kLong).unsqueeze(1));
}

at::Tensor fused_attention(const nn::MultiheadAttention& layer, const at::Tensor& x,
                           bool need_weights, const std::optional<at::Tensor>& mask = {},
                           std::optional<std::int64_t> mask_type = {}) {
  const at::NoGradGuard no_gradients;
  return std::get<0>(at::_native_multi_head_attention(
      x, x, x, 8, 2, layer->in_proj_weight, layer->in_proj_bias, layer->out_proj->weight,
      layer->out_proj->bias, mask, need_weights, true, mask_type));
}

at::Tensor fused_encoder_layer(const nn::TransformerEncoderLayer& layer, const at::Tensor& x) {
  const at::NoGradGuard no_gradients;
  const nn::MultiheadAttention& inner = layer->self_attn;
  return at::_transformer_encoder_layer_fwd(
      x, 8, 2, inner->in_proj_weight, inner->in_proj_bias, inner->out_proj->weight,
      inner->out_proj->bias, false, false, 1e-5, layer->norm1->weight, layer->norm1->bias,
      layer->norm2->weight, layer->norm2->bias, layer->linear1->weight, layer->linear1->bias,
      layer->linear2->weight, layer->linear2->bias);
}

CellResult cell_on_math(const std::function<at::Tensor()>& model) {
  const at::NoGradGuard no_gradients;
  return Study("layers", {.rounds = 1, .console = false})
      .pipeline([&](const Workload&) { return model(); })
      .backends({"math"})
      .run()
      .cells.at(0);
}

TEST_CASE("on a libtorch that is not known, a hook that restates it declines and says so") {
  const auto layer = with_random_weights(nn::MultiheadAttention(8, 2));
  const at::Tensor x = at::randn({2, 5, 8});
  const std::array keys{c10::DispatchKey::CPU};
  CHECK(cell_on_math([&] { return fused_attention(layer, x, false); }).status == Status::ok);
  CHECK_NOTHROW(attention::detail::require_free_keys("aten::_softmax", keys));

  const int known = attention::detail::newest_known_minor.exchange(9);
  const auto restore = c10::make_scope_exit([&] { attention::detail::newest_known_minor = known; });
  const CellResult fused = cell_on_math([&] { return fused_attention(layer, x, false); });
  CHECK(fused.status == Status::unused);
  CHECK_THAT(fused.reason, ContainsSubstring("newer than this torchlap"));
  CHECK(cell_on_math([&] { return at::scaled_dot_product_attention(x, x, x); }).status ==
        Status::ok);
  CHECK_THROWS_WITH(attention::detail::require_free_keys("aten::_softmax", keys),
                    ContainsSubstring("has a CPU kernel of its own"));
}

TEST_CASE("the drop-in computes what MultiheadAttention does") {
  const bool is_self = GENERATE(true, false);
  const std::int64_t key_size = GENERATE(8, 6);
  const bool has_bias = GENERATE(true, false);
  const bool adds_keys = GENERATE(true, false);
  auto layer = with_random_weights(nn::MultiheadAttention(nn::MultiheadAttentionOptions(8, 2)
                                                              .kdim(key_size)
                                                              .vdim(key_size)
                                                              .bias(has_bias)
                                                              .add_bias_kv(adds_keys)
                                                              .add_zero_attn(adds_keys)
                                                              .dropout(0.5)));
  const at::NoGradGuard no_gradients;
  const at::Tensor q = at::randn({5, 2, 8});
  const at::Tensor k = is_self && key_size == 8 ? q : at::randn({7, 2, key_size});
  const at::Tensor v = is_self ? k : at::randn_like(k);
  int calls = 0;
  const attention::Scope scope(counting_kernel(calls));
  for (const at::Tensor& padding : {at::Tensor(), padding_of(k.size(0))}) {
    for (const at::Tensor& mask : {at::Tensor(), at::randn({5, k.size(0)})}) {
      const at::Tensor expected = std::get<0>(layer->forward(q, k, v, padding, false, mask));
      CHECK_THAT(attention::forward(*layer, q, k, v, padding, mask),
                 CloseTo(expected, kLayerTolerance));
    }
  }
  CHECK(calls == 4);
  CHECK_THROWS_AS(attention::forward(*layer, q, k, v, at::zeros({2, k.size(0)})), InputError);
  CHECK_THROWS_AS(attention::forward(*layer, q[0], k, v), InputError);
}

TEST_CASE("the drop-in computes what a whole Transformer does") {
  const auto halved = [](const at::Tensor& x) { return x / 2; };
  const std::vector<nn::activation_t> activations{
      torch::kReLU, torch::kGELU, std::function<at::Tensor(const at::Tensor&)>(halved)};
  for (const nn::activation_t& activation : activations) {
    auto model = with_random_weights(nn::Transformer(
        nn::TransformerOptions(8, 2, 2, 1).dim_feedforward(16).activation(activation)));
    const at::NoGradGuard no_gradients;
    const at::Tensor src = at::randn({7, 2, 8});
    const at::Tensor tgt = at::randn({5, 2, 8});
    const auto call = [&, src_mask = at::randn({7, 7}),
                       memory_mask = at::randn({5, 7})](const auto& function) {
      return function(src, tgt, src_mask, nn::TransformerImpl::generate_square_subsequent_mask(5),
                      memory_mask, padding_of(7), padding_of(5), padding_of(7));
    };
    int calls = 0;
    const attention::Scope scope(counting_kernel(calls));
    const at::Tensor expected = call([&](const auto&... all) { return model->forward(all...); });
    CHECK(calls == 0);
    const at::Tensor actual =
        call([&](const auto&... all) { return attention::forward(*model, all...); });
    CHECK_THAT(actual, CloseTo(expected, kLayerTolerance));
    CHECK(calls == 4);
  }
}

TEST_CASE("a scope takes over libtorch's fused attention, with each kind of mask") {
  const auto layer = with_random_weights(nn::MultiheadAttention(8, 2));
  const at::Tensor x = at::randn({2, 5, 8});
  const at::Tensor later = at::ones({5, 5}, at::kBool).triu(1);
  const std::vector<std::pair<std::optional<at::Tensor>, std::optional<std::int64_t>>> masks{
      {std::nullopt, std::nullopt},
      {later, 0},
      {padding_of(5), 1},
      {later.expand({2, 2, 5, 5}), 2}};
  const std::string kernel = GENERATE("math", "flash_varlen");
  for (const auto& [mask, type] : masks) {
    const at::Tensor usual = fused_attention(layer, x, false, mask, type);
    int calls = 0;
    const attention::Scope scope(counting_kernel(calls, kernel));
    const c10::InferenceMode inference(mask.has_value());
    CHECK_THAT(fused_attention(layer, x, false, mask, type), CloseTo(usual, kLayerTolerance));
    CHECK(calls == 1);
    const attention::Scope native(attention::find_kernel("native").value());
    CHECK(fused_attention(layer, x, false, mask, type).equal(usual));
  }
}

TEST_CASE("a scope takes over the fused encoder layer, on a nested batch too") {
  const auto layer = with_random_weights(
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(16)));
  const at::Tensor x = at::randn({2, 5, 8});
  const at::Tensor nested = at::_nested_tensor_from_mask(x, padding_of(5).logical_not());
  const at::Tensor usual = fused_encoder_layer(layer, x);
  const at::Tensor usual_nested = fused_encoder_layer(layer, nested).to_padded_tensor(0);
  int calls = 0;
  const attention::Scope scope(counting_kernel(calls));
  CHECK_THAT(fused_encoder_layer(layer, x), CloseTo(usual, kLayerTolerance));
  CHECK_THAT(fused_encoder_layer(layer, nested).to_padded_tensor(0),
             CloseTo(usual_nested, kLayerTolerance));
  CHECK(calls == 2);
}

TEST_CASE("a backend that a layer never reaches is told the true cause") {
  auto layer = with_random_weights(nn::MultiheadAttention(8, 2));
  const at::Tensor x = at::randn({2, 5, 8});

  const CellResult module = cell_on_math([&] { return std::get<0>(layer->forward(x, x, x)); });
  CHECK(module.status == Status::unused);
  CHECK_THAT(module.reason, ContainsSubstring("torchlap/attention/nn.hpp"));
  const CellResult drop_in = cell_on_math([&] { return attention::forward(*layer, x, x, x); });
  CHECK(drop_in.status == Status::ok);

  const CellResult weighted = cell_on_math([&] { return fused_attention(layer, x, true); });
  CHECK(weighted.status == Status::unused);
  CHECK_THAT(weighted.reason, ContainsSubstring("asked for its attention weights"));
  const CellResult partly =
      cell_on_math([&] { return fused_attention(layer, fused_attention(layer, x, true), false); });
  CHECK(partly.status == Status::ok);
  CHECK(testing::mentions(partly.warnings, "some attention did not run on this kernel"));

  const CellResult none = cell_on_math([&] { return x + 1; });
  CHECK_THAT(none.reason, ContainsSubstring("it has no attention"));
}

}  // namespace
}  // namespace torchlap::layer_tests
