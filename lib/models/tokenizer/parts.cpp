#include "models/tokenizer/parts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "core/unicode.hpp"
#include "models/checkpoint/advice.hpp"

namespace torchlap::models {

using detail::SortedJson;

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

void refuse_part(const std::string& source, std::string_view stage, const SortedJson& part) {
  throw InputError(
      fmt::format("{}: torchlap reads byte-level and byte-fallback BPE, and not the {} {}. {}",
                  source, stage, shorten(part.dump(), 100), kExportAdvice));
}

std::string Replacement::operator()(std::string_view text) const {
  std::string replaced;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  replaced.append(text);
  return replaced;
}

Replacement read_replacement(const SortedJson& part, std::string_view stage,
                             const std::string& source) {
  const std::string from = part.at("pattern").value("String", "");
  const auto to = part.at("content").get<std::string>();
  if (from.empty()) {
    refuse_part(source, stage, part);
  }
  return {from, to};
}

Metaspace read_metaspace(const SortedJson& part, std::string_view stage,
                         const std::string& source) {
  const auto sign = part.at("replacement").get<std::string>();
  const std::string scheme =
      part.value("prepend_scheme", part.value("add_prefix_space", true) ? "always" : "never");
  const bool splits = part.value("split", true);
  if (sign.empty() || (scheme != "always" && scheme != "first" && scheme != "never")) {
    refuse_part(source, stage, part);
  }
  return {sign, scheme != "never", scheme == "always", splits};
}

}  // namespace torchlap::models
