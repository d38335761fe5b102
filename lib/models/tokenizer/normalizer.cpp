#include "models/tokenizer/normalizer.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "models/tokenizer/parts.hpp"

namespace torchlap::models {
namespace {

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

}  // namespace

Normalizer::Normalizer(const detail::SortedJson& stage, const std::string& source) {
  for (const detail::SortedJson& part : parts_of(stage, "normalizers")) {
    if (part.at("type") == "NFC") {
      steps_.emplace_back(composed);
    } else if (part.at("type") == "Replace") {
      steps_.emplace_back(read_replacement(part, "normalizer", source));
    } else if (part.at("type") == "Prepend") {
      steps_.emplace_back([start = part.at("prepend").get<std::string>()](std::string_view text) {
        return text.empty() ? std::string() : start + std::string(text);
      });
    } else {
      refuse_part(source, "normalizer", part);
    }
  }
}

std::string Normalizer::operator()(std::string_view text) const {
  std::string normalized(text);
  for (const auto& step : steps_) {
    normalized = step(normalized);
  }
  return normalized;
}

}  // namespace torchlap::models
