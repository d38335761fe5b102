#include "models/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/tokenizer/added_tokens.hpp"
#include "models/tokenizer/bpe.hpp"
#include "models/tokenizer/detokenizer.hpp"
#include "models/tokenizer/normalizer.hpp"
#include "models/tokenizer/parts.hpp"
#include "models/tokenizer/pre_tokenizer.hpp"

namespace torchlap::models {
namespace {

using detail::SortedJson;

SortedJson stage_of(const SortedJson& file, const char* name) {
  return file.value(name, SortedJson());
}

class BpeTokenizer : public Tokenizer {
 public:
  BpeTokenizer(const SortedJson& file, const std::string& source)
      : normalizer_(stage_of(file, "normalizer"), source),
        pre_tokenizer_(stage_of(file, "pre_tokenizer"), source),
        pairs_(file.at("model"),
               pre_tokenizer_.is_byte_level() ? BytePairs::Alphabet::bytes
                                              : BytePairs::Alphabet::characters,
               source) {
    if (!pre_tokenizer_.is_byte_level()) {
      detokenizer_.emplace(stage_of(file, "decoder"), source);
    }
    for (const SortedJson& part : parts_of(stage_of(file, "post_processor"), "processors")) {
      read_template(part, source);
    }
    for (const SortedJson& entry : stage_of(file, "added_tokens")) {
      read_added(entry, source);
    }
  }

  Tokens encode(std::string_view raw) const override {
    const std::string text = detail::valid_utf8(raw);
    Tokens tokens = before_;
    for (const AddedTokens::Piece& piece : raw_added_.split(text)) {
      if (piece.id) {
        tokens.push_back(*piece.id);
      } else {
        encode_normalized(normalizer_(piece.text), piece.text.data() == text.data(), tokens);
      }
    }
    tokens.insert(tokens.end(), after_.begin(), after_.end());
    return tokens;
  }

  std::string decode(std::span<const std::int64_t> tokens) const override {
    std::vector<std::string> texts;
    for (const std::int64_t id : tokens) {
      const auto added = added_texts_.find(id);
      const std::string_view text =
          added == added_texts_.end() ? pairs_.bytes_of(id) : std::string_view(added->second);
      if (!text.empty()) {
        texts.emplace_back(text);
      }
    }
    return detail::valid_utf8(detokenizer_ ? (*detokenizer_)(std::move(texts))
                                           : detail::join(texts, ""));
  }

 private:
  void read_template(const SortedJson& part, const std::string& source) {
    if (part.at("type") == "ByteLevel") {
      return;  // it changes offsets alone
    }
    if (part.at("type") != "TemplateProcessing") {
      refuse_part(source, "post-processor", part);
    }
    Tokens* side = &before_;
    for (const SortedJson& piece : part.at("single")) {
      if (piece.contains("Sequence")) {
        side = &after_;
        continue;
      }
      const auto name = piece.at("SpecialToken").at("id").get<std::string>();
      for (const SortedJson& id : part.at("special_tokens").at(name).at("ids")) {
        side->push_back(token_id(id, source));
      }
    }
  }

  void read_added(const SortedJson& entry, const std::string& source) {
    if (entry.value("single_word", false)) {
      refuse_part(source, "single-word token", entry);
    }
    const std::int64_t id = token_id(entry.at("id"), source);
    const auto content = entry.at("content").get<std::string>();
    const bool normalized = entry.value("normalized", false);
    const bool strip_left = entry.value("lstrip", false);
    const bool strip_right = entry.value("rstrip", false);
    const std::string text = normalized ? normalizer_(content) : content;
    if (!text.empty()) {
      (normalized ? normalized_added_ : raw_added_).add({text, id, strip_left, strip_right});
      added_texts_[id] = text;
    }
  }

  void encode_normalized(std::string_view text, bool is_first, Tokens& tokens) const {
    for (const AddedTokens::Piece& piece : normalized_added_.split(text)) {
      if (piece.id) {
        tokens.push_back(*piece.id);
        continue;
      }
      for (const std::string& word :
           pre_tokenizer_.words(piece.text, is_first && piece.text.data() == text.data())) {
        pairs_.encode(word, tokens);
      }
    }
  }

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  BytePairs pairs_;
  /// Byte-level tokens need none: they hold their bytes.
  std::optional<Detokenizer> detokenizer_;
  Tokens before_;
  Tokens after_;
  /// Those found before the text is normalized, and those found after.
  AddedTokens raw_added_;
  AddedTokens normalized_added_;
  std::unordered_map<std::int64_t, std::string> added_texts_;
};

class ByteTokenizer : public Tokenizer {
 public:
  Tokens encode(std::string_view text) const override {
    Tokens tokens(text.size());
    std::ranges::transform(text, tokens.begin(),
                           [](char byte) { return static_cast<unsigned char>(byte); });
    return tokens;
  }

  std::string decode(std::span<const std::int64_t> tokens) const override {
    std::string bytes;
    for (const std::int64_t id : tokens) {
      if (id >= 0 && id < 256) {
        bytes += static_cast<char>(id);
      }
    }
    return detail::valid_utf8(bytes);
  }
};

}  // namespace

std::unique_ptr<Tokenizer> parse_tokenizer(std::string_view json, const std::string& source) {
  const auto file = detail::parse_json<SortedJson>(json, source);
  return detail::reading_json(source, [&] {
    const SortedJson& model = file.at("model");
    if (model.value("type", "BPE") != "BPE") {
      refuse_part(source, "model", model["type"]);
    }
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (model.contains(affix) && !model[affix].is_null() &&
          !model[affix].get<std::string>().empty()) {
        refuse_part(source, affix, model[affix]);
      }
    }
    return std::make_unique<BpeTokenizer>(file, source);
  });
}

std::unique_ptr<Tokenizer> read_tokenizer(const std::filesystem::path& file) {
  return parse_tokenizer(detail::read_text(file), file.string());
}

std::unique_ptr<Tokenizer> byte_tokenizer() { return std::make_unique<ByteTokenizer>(); }

}  // namespace torchlap::models
