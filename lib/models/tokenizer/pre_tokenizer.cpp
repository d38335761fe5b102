#include "models/tokenizer/pre_tokenizer.hpp"

#include <algorithm>

namespace torchlap::models {
namespace {

/// How ByteLevel cuts words: contractions, letters, digits, other signs, and white space.
constexpr const char* kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::vector<std::string> metaspace_words(const Metaspace& metaspace, std::string_view text,
                                         bool is_first) {
  std::string marked = Replacement{" ", metaspace.sign}(text);
  if ((is_first ? metaspace.before_first : metaspace.before_later) &&
      !marked.starts_with(metaspace.sign)) {
    marked = metaspace.sign + marked;
  }
  std::vector<std::string> words;
  for (std::size_t start = 0; start < marked.size();) {
    const std::size_t end = metaspace.splits
                                ? std::min(marked.find(metaspace.sign, start + 1), marked.size())
                                : marked.size();
    words.push_back(marked.substr(start, end - start));
    start = end;
  }
  return words;
}

}  // namespace

PreTokenizer::PreTokenizer(const detail::SortedJson& stage, const std::string& source) {
  const std::vector<detail::SortedJson> parts = parts_of(stage, "pretokenizers");
  for (const detail::SortedJson& part : parts) {
    if (&part == &parts.front() && part.at("type") == "Metaspace") {
      metaspace_ = read_metaspace(part, "pre-tokenizer", source);
    } else if (&part == &parts.back() && part.at("type") == "ByteLevel") {
      is_byte_level_ = true;
      const bool prefix_space = part.value("add_prefix_space", false);
      const Pattern pattern(part.value("use_regex", true) ? kByteLevelWords : "(?s).+", source);
      splits_.push_back({.pattern = pattern, .prefix_space = prefix_space});
    } else {
      splits_.push_back(read_split(part, source));
    }
  }
}

PreTokenizer::Split PreTokenizer::read_split(const detail::SortedJson& part,
                                             const std::string& source) {
  if (part.at("type") == "Digits") {
    return {Pattern(part.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)", source)};
  }
  if (part.at("type") == "Split" && part.at("pattern").contains("Regex")) {
    const bool drops_gaps = part.at("behavior") == "Removed" && part.value("invert", false);
    if (drops_gaps || part.at("behavior") == "Isolated") {
      return {Pattern(part.at("pattern").at("Regex").get<std::string>(), source),
              drops_gaps ? Pattern::Gaps::dropped : Pattern::Gaps::kept};
    }
  }
  refuse_part(source, "pre-tokenizer", part);
}

std::vector<std::string> PreTokenizer::words(std::string_view text, bool is_first) const {
  std::vector<std::string> pieces = metaspace_ ? metaspace_words(*metaspace_, text, is_first)
                                               : std::vector<std::string>(1, std::string(text));
  for (const Split& split : splits_) {
    std::vector<std::string_view> finer;
    for (std::string& piece : pieces) {
      if (split.prefix_space && !piece.starts_with(' ')) {
        piece.insert(piece.begin(), ' ');
      }
      split.pattern.split(piece, split.gaps, finer);
    }
    pieces = std::vector<std::string>(finer.begin(), finer.end());
  }
  return pieces;
}

}  // namespace torchlap::models
