#include <ATen/ATen.h>
#include <fmt/format.h>

#include "core/files.hpp"
#include "core/json.hpp"
#include "models/decoder/dense.hpp"
#include "support/catch.hpp"

using namespace torchlap;
using namespace torchlap::models;

namespace {

/// A small Llama's, with some keys added or changed. Its heads have 4 dimensions.
DecoderConfig config_with(const std::string& changes) {
  auto config = torchlap::detail::Json::parse(R"({
    "model_type": "llama", "vocab_size": 9, "hidden_size": 64, "intermediate_size": 8,
    "num_hidden_layers": 2, "num_attention_heads": 16, "max_position_embeddings": 64})");
  config.update(torchlap::detail::Json::parse("{" + changes + "}"));
  const torchlap::detail::TemporaryFolder folder;
  torchlap::detail::write_file(folder.path() / "config.json", config.dump());
  return read_decoder_config(folder.path() / "config.json");
}

/// Byte b has the id b. `patch` is a JSON merge patch.
std::unique_ptr<Tokenizer> fallback_tokenizer(const std::string& patch) {
  auto file = torchlap::detail::SortedJson::parse(R"({
    "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "add_prefix_space": true},
    "decoder": {"type": "ByteFallback"},
    "model": {"byte_fallback": true, "vocab": {"_": 256, "a": 257, "_a": 258}, "merges": ["_ a"]}
  })");
  for (int byte = 0; byte < 256; ++byte) {
    file["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
  }
  file.merge_patch(torchlap::detail::SortedJson::parse(patch));
  return parse_tokenizer(file.dump(), "file");
}

}  // namespace

TEST_CASE("keys that a config leaves out have transformers' defaults") {
  const DecoderConfig mistral = config_with(R"("model_type": "mistral")");
  CHECK(mistral.window == 4096);
  CHECK(mistral.kv_heads == 8);
  const DecoderConfig phi3 = config_with(R"("model_type": "phi3")");
  CHECK(phi3.windowed.empty());
  CHECK(phi3.norm_epsilon == 1e-5);
  CHECK(config_with(R"("sliding_window": 8)").windowed.empty());
  const DecoderConfig qwen2 =
      config_with(R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 1)");
  CHECK(qwen2.window == 4096);
}

TEST_CASE("an empty rope_scaling does not hide rope_parameters") {
  const DecoderConfig config =
      config_with(R"("rope_scaling": {}, "rope_parameters": {"rope_theta": 9})");
  CHECK(config.rope_theta == 9.0);
}

TEST_CASE("YaRN lengthens the context, and never shortens it") {
  CHECK(config_with(R"("rope_scaling": {"type": "yarn", "factor": 4})").context == 256);
  CHECK(config_with(R"("rope_scaling": {"type": "yarn", "factor": 2,
                                        "original_max_position_embeddings": 16})")
            .context == 64);
}

TEST_CASE("a model that the decoder cannot compute is refused, and pointed to packages") {
  const auto [changes, key] = GENERATE(table<std::string, std::string>(
      {{R"("model_type": "phimoe")", "model_type"},
       {R"("rope_scaling": {"rope_type": "dynamic", "factor": 2})", "rope_type"},
       {R"("rope_scaling": {"rope_type": "longrope"})", "rope_type"},
       {R"("rope_parameters": {"full_attention": {"rope_theta": 9}})", "rope_parameters"},
       {R"("model_type": "mistral", "layer_types": ["full_attention", "other"])", "layer_types"},
       {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"}}));
  CHECK_THROWS_WITH(config_with(changes), ContainsSubstring(key));
  CHECK_THROWS_WITH(config_with(changes),
                    ContainsSubstring("'torchlap module'") && ContainsSubstring("docs/python.md"));
}

TEST_CASE("RoPE settings that fit no model are named") {
  const auto [changes, message] = GENERATE(table<std::string, std::string>(
      {{R"("partial_rotary_factor": 0.75)", "an even number of a head's 4 dimensions"},
       {R"("partial_rotary_factor": 2)", "an even number of a head's 4 dimensions"},
       {R"("rope_scaling": {"type": "su", "short_factor": [1]})", "a list of 2 numbers"},
       {R"("rope_scaling": {"type": "su", "short_factor": [1, 0]})", "a list of 2 numbers"},
       {R"("rope_scaling": {"type": "yarn", "short_factor": [1, 1]})", "long_factor"}}));
  CHECK_THROWS_WITH(config_with(R"("model_type": "phi3", )" + changes), ContainsSubstring(message));
}

TEST_CASE("the cache that decode steps read ends at the window") {
  const auto weights = seeded_weights(0, at::kCPU, at::kFloat);
  const Decoder decoder(config_with(R"("model_type": "mistral", "sliding_window": 5,
                                       "layer_types": ["sliding_attention", "full_attention"])"),
                        *weights);
  // Three steps, with 4, 5 and 6 keys. In one layer, a key and its value take 2 * 8 * 4 floats.
  CHECK(attended_cache_bytes(decoder, 3, 4) == ((4 + 5 + 5) + (4 + 5 + 6)) * 256.0);
}

TEST_CASE("characters that the vocabulary lacks fall back to bytes, and come back") {
  const auto tokenizer = fallback_tokenizer("{}");
  CHECK(tokenizer->encode("a \u00e9") == Tokens{258, 256, 0xC3, 0xA9});
  CHECK(tokenizer->decode(Tokens{0xC3, 0xA9, 257, 'b', 0xC3, 999}) == "\u00e9a\uFFFD\uFFFD");
}

TEST_CASE("a tokenizer that would give other tokens is refused") {
  const auto [patch, message] = GENERATE(table<std::string, std::string>(
      {{R"({"model": {"type": "Unigram"}})", "Unigram"},
       {R"({"model": {"byte_fallback": false}})", "byte_fallback"},
       {R"({"model": {"vocab": {"<0x09>": null}}})", "<0x09>"},
       {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}})",
        "normalizer"},
       {R"({"pre_tokenizer": {"prepend_scheme": "last"}})", "pre-tokenizer"},
       {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"}}));
  CHECK_THROWS_WITH(fallback_tokenizer(patch), ContainsSubstring(message));
}
