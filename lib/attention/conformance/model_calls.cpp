// The calls that transformers and diffusers make, with each model's head size, group, strides and
// masks, but few heads and tokens. tests/conformance/test_model_calls.py holds them to the models'.
#include <fmt/format.h>

#include "attention/conformance/suite.hpp"

namespace torchlap::attention::detail {
namespace {

struct Decoder {
  const char* fields;
  /// The query's. A cache's `cat` makes the keys contiguous.
  const char* view = "transposed";
  std::int64_t group = 1;
  std::int64_t kv_heads = 2;
  bool slides = false;
};

constexpr auto kDecoders = std::to_array<Decoder>({
    {"dim=64", "packed"},                                            // GPT-2
    {"dim=64 scale=1"},                                              // OPT
    {"dim=64", "transposed", 3},                                     // SmolLM2
    {"dim=64 scale=0.015625", "transposed", 4},                      // Granite
    {"dim=80", "contiguous"},                                        // Phi-2, Pythia
    {"dim=96", "contiguous"},                                        // Phi-3
    {"dim=128", "transposed", 2},                                    // Qwen3
    {"dim=128", "transposed", 4},                                    // Llama 3
    {"dim=128", "transposed", 4, 2, true},                           // Mistral
    {"dim=128", "transposed", 7},                                    // Qwen2
    {"dim=128", "transposed", 12},                                   // StarCoder2
    {"dim=128", "contiguous", 16},                                   // GLM-4
    {"dim=192 value_dim=128 value_view=interleaved", "contiguous"},  // DeepSeek-V3
    {"dim=256", "transposed", 8, 1},                                 // Gemma
    {"dim=256", "transposed", 2, 2, true},                           // Gemma 3
});

constexpr std::array kOtherCalls{
    "dim=64 q=33 kv=33 padding=30-32:none mask_shape=b1qk",  // BERT
    "dim=64 q=33 kv=33 padding=30-32:none mask_shape=b1qk causal=1 window=5 ahead=4 "
    "value_view=packed",                                                     // ModernBERT
    "dim=64 q=17 kv=17",                                                     // ViT
    "dim=72 q=16 kv=16",                                                     // SigLIP, PixArt
    "dim=72 q=16 kv=7 padding=5-6:none mask_shape=bh1k mask_type=additive",  // PixArt
    "dim=128 q=23 kv=23",                                                    // FLUX
    "dim=128 q=32 kv=32",
    "dim=128 q=32 kv=7"};  // Wan

/// Under a mask, transformers repeats the keys of a prefill, and takes a decoding step's group as
/// queries of one head.
std::vector<std::string> calls_of(const Decoder& model) {
  const auto call = [&](std::int64_t heads, const char* view, const char* keys,
                        const std::string& rest) {
    return fmt::format("{} heads={} view={} key_view={} {}", model.fields, heads, view, keys, rest);
  };
  const std::int64_t heads = model.kv_heads * model.group;
  const char* repeated = model.kv_heads == 1 ? "expanded_heads" : "contiguous";
  const auto masked = [&](const char* batch, const char* padding) {
    return std::vector{
        call(heads, model.view, repeated,
             fmt::format("q=33 kv=33 causal=top_left window={} {} mask_shape={}1qk",
                         model.slides ? 16 : 0, padding, batch)),
        call(model.kv_heads, model.group > 1 ? "contiguous" : model.view, "contiguous",
             fmt::format("q={} kv={} mask_shape={}11k padding=0-2:{}", model.group,
                         model.slides ? 16 : 34, batch, *batch == 'b' ? "none" : "0-2"))};
  };
  std::vector<std::string> calls = masked("b", "padding=0-2:none");
  if (model.slides) {
    std::ranges::copy(masked("1", "mask=given"), std::back_inserter(calls));
  }
  // Kernels split a long cache between blocks, on a path of its own.
  for (const char* sizes : {"q=33 kv=33 causal=top_left", "q=1 kv=34", "q=1 kv=1030"}) {
    calls.push_back(
        call(heads, model.view, "contiguous", fmt::format("group={} {}", model.group, sizes)));
  }
  return calls;
}

}  // namespace

std::vector<CaseSpec> model_calls(Layout layout, Random& random) {
  std::vector<std::string> lines;
  for (const Decoder& model : kDecoders) {
    std::ranges::move(calls_of(model), std::back_inserter(lines));
  }
  for (const char* call : kOtherCalls) {
    lines.push_back(fmt::format("heads=2 view=transposed {}", call));
  }
  // In the other layouts the same memory has its tokens first.
  const auto seen = [&](View view) {
    if (layout == Layout::bhsd || view > View::transposed) {
      return view;
    }
    return view == View::contiguous ? View::transposed : View::contiguous;
  };
  std::vector<CaseSpec> specs;
  for (const std::string& line : lines) {
    if (auto spec = case_of("batch=2 " + line, layout, random)) {
      const auto [query, key, value] = spec->views();
      std::tie(spec->view, spec->key_view, spec->value_view) =
          std::tuple(seen(query), seen(key), seen(value));
      specs.push_back(std::move(*spec));
    }
  }
  return specs;
}

}  // namespace torchlap::attention::detail
