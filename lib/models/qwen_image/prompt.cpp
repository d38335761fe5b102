#include "models/qwen_image/prompt.hpp"

#include <fmt/format.h>

#include <memory>
#include <numeric>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"

namespace torchlap::models::qwen_image {
namespace {

using detail::SortedJson;

constexpr const char* kPreamble =
    "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
    "quantity, text, spatial relationships of the objects and background:<|im_end|>\n"
    "<|im_start|>user\n";
constexpr const char* kEpilogue = "<|im_end|>\n<|im_start|>assistant\n";
constexpr std::int64_t kEpilogueTokens = 5;

/// All of Qwen2's tokenizer.json that its older files leave to the tokenizer's class.
constexpr const char* kQwen2Steps = R"json({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
      "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE"}
})json";

SortedJson read_merges(const std::filesystem::path& file) {
  SortedJson merges = SortedJson::array();
  for (const detail::Line& line : detail::nonblank_lines(detail::read_text(file))) {
    if (line.text.starts_with("#version")) {
      continue;
    }
    const std::vector<std::string> pair = detail::words(detail::valid_utf8(line.text));
    if (pair.size() != 2) {
      throw InputError(fmt::format("{}:{}: a merge is two tokens, not '{}'", file.string(),
                                   line.number, shorten(printable(line.text), 60)));
    }
    merges.emplace_back(pair);
  }
  return merges;
}

SortedJson read_added_tokens(const std::filesystem::path& file) {
  const auto settings = detail::read_json<SortedJson>(file);
  return detail::reading_json(file.string(), [&] {
    SortedJson added = SortedJson::array();
    for (const auto& [id, token] : settings.at("added_tokens_decoder").items()) {
      const std::optional<std::int64_t> number = detail::parse_integer(id);
      if (!number) {
        throw InputError(fmt::format("{}: '{}' is not a token id", file.string(), printable(id)));
      }
      added.emplace_back(token)["id"] = *number;
    }
    return added;
  });
}

std::unique_ptr<Tokenizer> read_qwen2_tokenizer(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / "tokenizer.json")) {
    return read_tokenizer(folder / "tokenizer.json");
  }
  SortedJson whole = SortedJson::parse(kQwen2Steps);
  whole["model"]["vocab"] = detail::read_json<SortedJson>(folder / "vocab.json");
  whole["model"]["merges"] = read_merges(folder / "merges.txt");
  whole["added_tokens"] = read_added_tokens(folder / "tokenizer_config.json");
  return parse_tokenizer(whole.dump(), folder.string());
}

bool is_ascii_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Splits off a run of letters, or else one character.
std::string_view take_piece(std::string_view& word) {
  std::size_t size = 0;
  while (size < word.size() && is_ascii_letter(word[size])) {
    ++size;
  }
  const std::string_view piece = word.substr(0, size > 0 ? size : detail::decode_utf8(word).bytes);
  word.remove_prefix(piece.size());
  return piece;
}

}  // namespace

PromptTokenizer read_prompt_tokenizer(const std::filesystem::path& folder) {
  return [tokenizer = std::shared_ptr<const Tokenizer>(read_qwen2_tokenizer(folder)),
          folder](const std::string& prompt) {
    Tokens tokens = tokenizer->encode(kPreamble + prompt + kEpilogue);
    if (std::ssize(tokens) <= kPreambleTokens) {
      throw InputError(fmt::format(
          "{}: this is not Qwen-Image's tokenizer, as its whole chat template has only {} tokens",
          folder.string(), tokens.size()));
    }
    return tokens;
  };
}

PromptTokenizer word_tokenizer(std::int64_t vocabulary) {
  return [vocabulary](const std::string& prompt) {
    Tokens tokens(kPreambleTokens);
    std::iota(tokens.begin(), tokens.end(), 0);
    for (const std::string& word : detail::words(prompt)) {
      for (std::string_view rest = word; !rest.empty();) {
        tokens.push_back(
            static_cast<std::int64_t>(detail::stable_hash(take_piece(rest)) % vocabulary));
      }
    }
    tokens.insert(tokens.end(), kEpilogueTokens, 0);
    return tokens;
  };
}

}  // namespace torchlap::models::qwen_image
