#include "models/tokenizer/tokenizer.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "models/tokenizer/bpe.hpp"
#include "models/tokenizer/pattern.hpp"

namespace torchlap::models {
namespace {

using detail::SortedJson;

/// How ByteLevel cuts words: contractions, letters, digits, other signs, and white space.
constexpr const char* kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWhiteSpace = " \t\n\r\f\v";

std::string composed(std::string_view text) {
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &mapped, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(mapped, std::free);
  if (size < 0) {
    throw InputError(fmt::format("cannot normalize the text: {}", utf8proc_errmsg(size)));
  }
  return {reinterpret_cast<const char*>(mapped), static_cast<std::size_t>(size)};
}

/// The parts of a stage, which may be missing, one part, or a Sequence with its parts under `list`.
std::vector<SortedJson> parts_of(const SortedJson& stage, const char* list) {
  if (stage.is_null()) {
    return {};
  }
  if (stage.at("type") != "Sequence") {
    return std::vector<SortedJson>(1, stage);
  }
  std::vector<SortedJson> parts;
  for (const SortedJson& inner : stage.at(list)) {
    std::ranges::move(parts_of(inner, list), std::back_inserter(parts));
  }
  return parts;
}

[[noreturn]] void refuse_part(const std::string& source, std::string_view stage,
                              const SortedJson& part) {
  throw InputError(
      fmt::format("{}: only byte-level BPE tokenizers are supported, and this has the {} {}",
                  source, stage, shorten(part.dump(), 100)));
}

class BpeTokenizer : public Tokenizer {
 public:
  BpeTokenizer(const SortedJson& file, const std::string& source)
      : pairs_(file.at("model"), source) {
    const auto stage = [&](const char* name, const char* list) {
      return parts_of(file.value(name, SortedJson()), list);
    };
    for (const SortedJson& part : stage("normalizer", "normalizers")) {
      if (part.at("type") != "NFC") {
        refuse_part(source, "normalizer", part);
      }
      compose_ = true;
    }
    read_splits(stage("pre_tokenizer", "pretokenizers"), source);
    for (const SortedJson& part : stage("post_processor", "processors")) {
      read_template(part, source);
    }
    read_added(file.value("added_tokens", SortedJson::array()), source);
  }

  Tokens encode(std::string_view raw) const override {
    const std::string whole = detail::valid_utf8(raw);
    const std::string_view text = whole;
    Tokens tokens = before_;
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const Added* added = added_at(text.substr(at));
      if (added == nullptr) {
        ++at;
        continue;
      }
      const std::string_view plain = text.substr(done, at - done);
      encode_plain(
          added->strip_left ? plain.substr(0, plain.find_last_not_of(kWhiteSpace) + 1) : plain,
          tokens);
      tokens.push_back(added->id);
      at += added->text.size();
      done = at =
          added->strip_right ? std::min(text.find_first_not_of(kWhiteSpace, at), text.size()) : at;
    }
    encode_plain(text.substr(done), tokens);
    tokens.insert(tokens.end(), after_.begin(), after_.end());
    return tokens;
  }

  std::string decode(std::span<const std::int64_t> tokens) const override {
    std::string bytes;
    for (const std::int64_t id : tokens) {
      const auto added = added_texts_.find(id);
      bytes += added == added_texts_.end() ? pairs_.bytes_of(id) : added->second;
    }
    return detail::valid_utf8(bytes);
  }

 private:
  struct Added {
    std::string text;
    std::int64_t id;
    bool strip_left;
    bool strip_right;
  };
  struct Split {
    bool prefix_space;
    Pattern pattern;
  };

  void read_splits(const std::vector<SortedJson>& parts, const std::string& source) {
    if (parts.empty() || parts.back().at("type") != "ByteLevel") {
      refuse_part(source, "pre-tokenizer", parts.empty() ? SortedJson() : parts.back());
    }
    for (const SortedJson& part : parts) {
      if (&part == &parts.back()) {
        splits_.push_back(
            {part.value("add_prefix_space", false),
             Pattern(part.value("use_regex", true) ? kByteLevelWords : "(?s).+", source)});
      } else if (part.at("type") == "Digits") {
        splits_.push_back(
            {false,
             Pattern(part.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)", source)});
      } else if (part.at("type") == "Split" && part.at("behavior") == "Isolated" &&
                 part.at("pattern").contains("Regex")) {
        splits_.push_back({false, Pattern(part["pattern"]["Regex"].get<std::string>(), source)});
      } else {
        refuse_part(source, "pre-tokenizer", part);
      }
    }
  }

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

  void read_added(const SortedJson& entries, const std::string& source) {
    for (const SortedJson& entry : entries) {
      const Added added{entry.at("content").get<std::string>(), token_id(entry.at("id"), source),
                        entry.value("lstrip", false), entry.value("rstrip", false)};
      if (entry.value("single_word", false)) {
        refuse_part(source, "single-word token", entry);
      }
      if (!added.text.empty()) {
        added_[static_cast<unsigned char>(added.text[0])].push_back(added);
        added_texts_[added.id] = added.text;
      }
    }
    for (auto& group : added_) {
      std::ranges::sort(group, std::greater(),
                        [](const Added& added) { return added.text.size(); });
    }
  }

  const Added* added_at(std::string_view text) const {
    const auto& group = added_[static_cast<unsigned char>(text[0])];
    const auto found = std::ranges::find_if(
        group, [&](const Added& added) { return text.starts_with(added.text); });
    return found == group.end() ? nullptr : &*found;
  }

  void encode_plain(std::string_view text, Tokens& tokens) const {
    if (text.empty()) {
      return;
    }
    std::deque<std::string> owned{compose_ ? composed(text) : std::string(text)};
    std::vector<std::string_view> pieces{owned.back()};
    for (const Split& split : splits_) {
      std::vector<std::string_view> finer;
      for (std::string_view piece : pieces) {
        if (split.prefix_space && !piece.starts_with(' ')) {
          piece = owned.emplace_back(" ").append(piece);
        }
        split.pattern.split(piece, finer);
      }
      pieces = std::move(finer);
    }
    for (const std::string_view word : pieces) {
      pairs_.encode(word, tokens);
    }
  }

  BytePairs pairs_;
  bool compose_ = false;
  std::vector<Split> splits_;
  Tokens before_;
  Tokens after_;
  /// By first byte, the longest first.
  std::array<std::vector<Added>, 256> added_;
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
