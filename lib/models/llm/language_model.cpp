#include "models/llm/language_model.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "models/checkpoint/folder.hpp"
#include "models/decoder/dense.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {
namespace {

constexpr std::string_view kPassage =
    "The river had been rising since Tuesday, and by the end of the week the ferry no longer ran. "
    "People on the far bank walked four miles upstream to the old stone bridge, carrying bread, "
    "letters and lamp oil. Nobody could remember who had built it, or why it stood so far from "
    "the village. A schoolteacher measured the water every morning, wrote the figure in a "
    "notebook, and compared it with the year before. Her pupils soon learned that a single "
    "reading tells you very little, and that twenty readings can still mislead you. ";

DecoderConfig small_decoder() {
  return {.family = Family::llama,
          .vocabulary = 1024,
          .context = 2048,
          .layers = 4,
          .width = 256,
          .mlp_width = 512,
          .heads = 4,
          .kv_heads = 2,
          .head_dim = 64,
          .end_tokens = {0}};
}

}  // namespace

LanguageModel::LanguageModel(const Checkpoint& checkpoint)
    : name_(checkpoint.name), tokenizer_(byte_tokenizer()) {
  if (name_ == "small") {
    config_ = small_decoder();
    return;
  }
  const std::filesystem::path folder = find_checkpoint(
      name_, checkpoint.random_weights
                 ? Contents{.files = {"config.json"}}
                 : Contents{.files = {"config.json", "tokenizer.json"}, .weights = {""}});
  config_file_ = folder / "config.json";
  config_ = read_decoder_config(config_file_);
  if (checkpoint.random_weights) {
    return;
  }
  weights_folder_ = folder;
  tokenizer_ = read_tokenizer(folder / "tokenizer.json");
  if (const auto file = folder / "generation_config.json"; std::filesystem::exists(file)) {
    if (Tokens end_tokens = read_end_tokens(file); !end_tokens.empty()) {
      config_.end_tokens = std::move(end_tokens);
    }
  }
}

void LanguageModel::load_weights(at::Device device, at::ScalarType dtype, std::uint64_t seed) {
  const auto sizes = seeded_weights(seed, at::kMeta, dtype);
  const Decoder outline(config_, *sizes);
  weight_bytes_ = sizes->bytes();
  require_memory(fmt::format("the model '{}'", name_), static_cast<double>(weight_bytes_), device);
  const auto weights = weights_folder_.empty() ? seeded_weights(seed, device, dtype)
                                               : open_weights(weights_folder_, device, dtype);
  decoder_.emplace(config_, *weights);
}

void LanguageModel::record_files(const LoadContext& context) const {
  if (config_file_.empty()) {
    return;
  }
  std::vector<std::filesystem::path> files{config_file_};
  if (!weights_folder_.empty()) {
    files.insert(files.end(),
                 {weights_folder_ / "tokenizer.json", weights_folder_ / "generation_config.json"});
    std::ranges::move(weight_files(weights_folder_), std::back_inserter(files));
  }
  context.record_input("model", std::move(files));
}

Tokens LanguageModel::encode(std::string_view text) const {
  Tokens tokens = tokenizer_->encode(text);
  if (weights_folder_.empty()) {
    for (std::int64_t& token : tokens) {
      token %= config_.vocabulary;
    }
  }
  require_in_vocabulary(tokens, config_);
  return tokens;
}

Tokens LanguageModel::passage(std::int64_t count, std::int64_t start) const {
  const Tokens all = encode(kPassage);
  if (all.empty()) {
    throw InputError(fmt::format("the tokenizer of '{}' gives no tokens for English text", name_));
  }
  Tokens tokens(count);
  std::ranges::generate(tokens, [&] { return all[start++ % std::ssize(all)]; });
  return tokens;
}

bool LanguageModel::is_end(std::int64_t token) const {
  return std::ranges::find(config_.end_tokens, token) != config_.end_tokens.end();
}

}  // namespace torchlap::models
