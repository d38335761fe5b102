#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "models/decoder/decoder.hpp"
#include "models/tokenizer/tokenizer.hpp"
#include "torchlap/models/llm.hpp"

namespace torchlap::models {

/// A checkpoint. The weights are downloaded and loaded apart from the rest, so that a model that
/// cannot run and bad prompts are refused before then.
class LanguageModel {
 public:
  /// Throws InputError.
  explicit LanguageModel(const Checkpoint& checkpoint);
  /// Throws InputError, also for a model that cannot fit.
  void load_weights(at::Device device, at::ScalarType dtype, std::uint64_t seed);

  const DecoderConfig& config() const { return config_; }
  const Decoder& decoder() const { return *decoder_; }
  std::int64_t weight_bytes() const { return weight_bytes_; }

  /// Adds the files that it is read from to the study's identity, as "model".
  void record_files(const LoadContext& context) const;

  /// Throws InputError for a token that the model lacks.
  Tokens encode(std::string_view text) const;
  bool has_tokenizer() const { return tokenizer_ != nullptr; }
  std::string decode(std::span<const std::int64_t> tokens) const {
    return tokenizer_->decode(tokens);
  }
  /// So many tokens of a built-in English passage, from its token `start` on, repeated if need be.
  Tokens passage(std::int64_t count, std::int64_t start = 0) const;
  bool is_end(std::int64_t token) const;

 private:
  void read_folder(const std::filesystem::path& folder);
  void download_weights();

  std::string name_;
  /// Empty for the built-in model.
  std::filesystem::path config_file_;
  /// Empty when the weights are seeded.
  std::filesystem::path weights_folder_;
  bool needs_download_ = false;
  DecoderConfig config_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<Decoder> decoder_;
  std::int64_t weight_bytes_ = 0;
};

}  // namespace torchlap::models
