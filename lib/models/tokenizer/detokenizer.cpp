#include "models/tokenizer/detokenizer.hpp"

#include <charconv>
#include <optional>
#include <utility>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/tokenizer/parts.hpp"

namespace torchlap::models {
namespace {

using Texts = Detokenizer::Texts;

/// The byte of a token such as "<0x0A>".
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) {
    return std::nullopt;
  }
  unsigned value = 0;
  const char* end = token.data() + 5;
  if (std::from_chars(token.data() + 3, end, value, 16).ptr != end) {
    return std::nullopt;
  }
  return static_cast<char>(value);
}

/// A run of byte tokens becomes its text, or a U+FFFD for each if any of it is not UTF-8.
void join_fallback_bytes(Texts& texts) {
  Texts joined;
  std::string run;
  const auto end_run = [&] {
    if (detail::valid_utf8(run) != run) {
      joined.insert(joined.end(), run.size(), "\uFFFD");
    } else if (!run.empty()) {
      joined.push_back(run);
    }
    run.clear();
  };
  for (std::string& text : texts) {
    if (const std::optional<char> byte = fallback_byte(text)) {
      run += *byte;
    } else {
      end_run();
      joined.push_back(std::move(text));
    }
  }
  end_run();
  texts = std::move(joined);
}

/// Takes up to so many of a sign from each end of every text.
struct StripStep {
  std::string sign;
  std::int64_t left;
  std::int64_t right;

  void operator()(Texts& texts) const {
    for (std::string& text : texts) {
      std::string_view kept = text;
      for (std::int64_t taken = 0; taken < left && kept.starts_with(sign); ++taken) {
        kept.remove_prefix(sign.size());
      }
      for (std::int64_t taken = 0; taken < right && kept.ends_with(sign); ++taken) {
        kept.remove_suffix(sign.size());
      }
      text = std::string(kept);
    }
  }
};

StripStep read_strip(const detail::SortedJson& part, const std::string& source) {
  const auto sign = part.at("content").get<std::string>();
  if (sign.empty() || !part.at("start").is_number_unsigned() ||
      !part.at("stop").is_number_unsigned()) {
    refuse_part(source, "decoder", part);
  }
  return {sign, part.at("start").get<std::int64_t>(), part.at("stop").get<std::int64_t>()};
}

void restore_spaces(const Metaspace& metaspace, Texts& texts) {
  for (std::string& text : texts) {
    const bool was_prepended = metaspace.before_first && &text == &texts.front();
    text = Replacement{metaspace.sign, was_prepended ? "" : " "}(text);
  }
}

std::function<void(Texts&)> read_decoder_step(const detail::SortedJson& part,
                                              const std::string& source) {
  const detail::SortedJson& type = part.at("type");
  if (type == "Replace") {
    return [replacement = read_replacement(part, "decoder", source)](Texts& texts) {
      for (std::string& text : texts) {
        text = replacement(text);
      }
    };
  }
  if (type == "Metaspace") {
    return [metaspace = read_metaspace(part, "decoder", source)](Texts& texts) {
      restore_spaces(metaspace, texts);
    };
  }
  if (type == "ByteFallback") {
    return join_fallback_bytes;
  }
  if (type == "Fuse") {
    return [](Texts& texts) { texts.assign(1, detail::join(texts, "")); };
  }
  if (type == "Strip") {
    return read_strip(part, source);
  }
  refuse_part(source, "decoder", part);
}

}  // namespace

Detokenizer::Detokenizer(const detail::SortedJson& stage, const std::string& source)
    : separator_(stage.is_null() ? " " : "") {
  const std::vector<detail::SortedJson> parts = parts_of(stage, "decoders");
  steps_.reserve(parts.size());
  for (const detail::SortedJson& part : parts) {
    steps_.push_back(read_decoder_step(part, source));
  }
}

std::string Detokenizer::operator()(Texts texts) const {
  for (const auto& step : steps_) {
    step(texts);
  }
  return detail::join(texts, separator_);
}

}  // namespace torchlap::models
