#include "models/llm/language_model.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/files.hpp"
#include "models/checkpoint/advice.hpp"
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

std::vector<std::string> text_files() { return {"config.json", "tokenizer.json"}; }

Contents whole_checkpoint() { return {.files = text_files(), .weights = {""}}; }

std::unique_ptr<Tokenizer> tokenizer_in(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "tokenizer.json";
  if (std::error_code absent; !std::filesystem::exists(file, absent)) {
    throw InputError(fmt::format(
        "{} is missing, and torchlap reads no other form, such as tokenizer.model. transformers "
        "writes it with AutoTokenizer's save_pretrained, and --random-weights needs none",
        file.string()));
  }
  return read_tokenizer(file);
}

}  // namespace

LanguageModel::LanguageModel(const Checkpoint& checkpoint)
    : name_(checkpoint.name), tokenizer_(byte_tokenizer()) {
  if (name_ == "small") {
    config_ = small_decoder();
    return;
  }
  if (checkpoint.random_weights) {
    config_file_ = find_checkpoint(name_, {.files = {"config.json"}}) / "config.json";
    config_ = read_decoder_config(config_file_);
    return;
  }
  const std::optional<std::filesystem::path> whole = local_checkpoint(name_, whole_checkpoint());
  needs_download_ = !whole;
  read_folder(whole ? *whole : find_checkpoint(name_, {.files = text_files()}));
  if (needs_download_ && config_.quantized) {
    throw InputError(fmt::format(
        "the weights of '{}' were not downloaded: its config.json says that they are quantized. {}",
        name_, kExportAdvice));
  }
}

void LanguageModel::read_folder(const std::filesystem::path& folder) {
  weights_folder_ = folder;
  config_file_ = folder / "config.json";
  config_ = read_decoder_config(config_file_);
  tokenizer_ = tokenizer_in(folder);
  if (const auto file = folder / "generation_config.json"; std::filesystem::exists(file)) {
    if (Tokens end_tokens = read_end_tokens(file); !end_tokens.empty()) {
      config_.end_tokens = std::move(end_tokens);
    }
  }
}

void LanguageModel::download_weights() {
  const std::filesystem::path folder = find_checkpoint(name_, whole_checkpoint());
  if (folder == weights_folder_) {
    return;
  }
  // A newer snapshot, and the prompts were encoded and checked with the older one's files.
  for (const std::string& file : text_files()) {
    if (detail::read_text(folder / file) != detail::read_text(weights_folder_ / file)) {
      throw InputError(fmt::format("the {} of '{}' changed on the hub after it was read: run again",
                                   file, name_));
    }
  }
  read_folder(folder);
}

void LanguageModel::load_weights(at::Device device, at::ScalarType dtype, std::uint64_t seed) {
  const auto sizes = seeded_weights(seed, at::kMeta, dtype);
  const Decoder outline(config_, *sizes);
  weight_bytes_ = sizes->bytes();
  require_memory(fmt::format("the model '{}'", name_), static_cast<double>(weight_bytes_), device);
  if (needs_download_) {
    download_weights();
  }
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
