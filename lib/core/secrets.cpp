#include "core/secrets.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/machine.hpp"
#include "core/strings.hpp"

namespace torchlap {
namespace detail {
namespace {

/// A shorter value is hidden only after its name: alone, it could be any word or figure.
constexpr std::size_t kMinLoneSecret = 6;
/// The same for a variable that the process merely inherited.
constexpr std::size_t kMinInheritedSecret = 16;

/// "env.HF_TOKEN" and "hfToken" both end in "hf" and "token".
std::vector<std::string> words_of_name(std::string_view name) {
  std::string spaced;
  for (const unsigned char c : name.substr(name.rfind('.') + 1)) {
    if (std::isupper(c) != 0 && !spaced.empty() &&
        std::islower(static_cast<unsigned char>(spaced.back())) != 0) {
      spaced += ' ';
    }
    spaced += std::isalpha(c) != 0 ? static_cast<char>(c) : ' ';
  }
  return words(lowercase(spaced));
}

bool is_among(const std::string& word, std::string_view list) {
  return fmt::format(" {} ", list).find(fmt::format(" {} ", word)) != std::string::npos;
}

/// Some names are a secret's only with a value of some length: SORT_KEY=size is none.
bool is_secret_setting(std::string_view name, std::string_view value) {
  constexpr std::size_t kMinKeyLength = 8;
  constexpr std::size_t kMinDigits = 12;
  const std::vector<std::string> parts = words_of_name(name);
  if (parts.empty() || is_among(parts.back(), "path file dir folder name length")) {
    return false;
  }
  const auto holds = [&](std::string_view word) {
    return std::ranges::any_of(parts,
                               [&](const std::string& part) { return part.ends_with(word); });
  };
  if (std::ranges::any_of(
          words("secret secrets password passwd passphrase credential credentials apikey"),
          holds)) {
    return true;
  }
  if (value.size() < kMinDigits && parse_real(value)) {  // as in max_token=1024
    return false;
  }
  const std::string& last = parts.back();
  const std::string before = parts.size() > 1 ? parts[parts.size() - 2] : "";
  const bool is_variable = std::ranges::none_of(
      name.substr(name.rfind('.') + 1), [](unsigned char c) { return std::islower(c) != 0; });
  if (last.ends_with("token")) {  // a model's tokens are no secret
    return !is_among(before,
                     "bos eos eot pad unk sep cls mask stop start end first last next new per "
                     "image draft special");
  }
  return is_among(last, "auth authorization bearer cookie pat jwt") ||
         (last == "key" &&  // nor are attention's keys, or a cache's
          is_among(before, "api access secret private auth license licence account signing ssh")) ||
         (is_variable && parts.size() > 1 &&
          (is_among(last, "pass pwd") ||
           (value.size() >= kMinKeyLength && (last == "key" || holds("token")))));
}

/// What lies between "user:" and "@" in a URL, or all before the "@" where a token stands alone.
std::optional<std::string_view> password_in_url(std::string_view value) {
  const std::size_t scheme = value.find("://");
  if (scheme == std::string_view::npos) {
    return std::nullopt;
  }
  value = value.substr(scheme + 3, value.find('/', scheme + 3) - scheme - 3);
  const std::size_t at = value.rfind('@');
  if (at == std::string_view::npos) {
    return std::nullopt;
  }
  value = value.substr(0, at);
  return value.substr(value.find(':') + 1);
}

bool is_name_character(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
}

}  // namespace

bool is_secret(std::string_view name, std::string_view value) {
  const bool is_plain = value.empty() || value.starts_with(kHiddenValue) || parse_bool(value) ||
                        (value.size() < 4 && parse_real(value));
  return !is_plain && is_secret_setting(name, value);
}

Secrets Secrets::of_this_process() {
  Secrets secrets;
  secrets.add_arguments(own_arguments());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const std::size_t equals = setting.find('=');
    if (equals != std::string_view::npos && setting.size() - equals > kMinInheritedSecret) {
      secrets.add(setting.substr(0, equals), setting.substr(equals + 1));
    }
  }
  return secrets;
}

void Secrets::add(std::string_view name, std::string_view value) {
  if (is_secret(name, value)) {
    for (const char between : {'=', ' '}) {
      replacements_[fmt::format("{}{}{}", name, between, value)] =
          fmt::format("{}{}{}", name, between, kHiddenValue);
    }
    if (value.size() >= kMinLoneSecret) {
      replacements_[std::string(value)] = kHiddenValue;
    }
  } else if (const auto password = password_in_url(value); password && !password->empty()) {
    replacements_[fmt::format("{}@", *password)] = fmt::format("{}@", kHiddenValue);
  }
}

void Secrets::add(const Params& settings) {
  for (const auto& [name, value] : settings.items()) {
    add(name, Params::to_string(value));
  }
}

void Secrets::add(const Secrets& others) {
  replacements_.insert(others.replacements_.begin(), others.replacements_.end());
}

void Secrets::add_settings(std::string_view text, std::string_view ends) {
  for (std::size_t equals = text.find('='); equals != std::string_view::npos;
       equals = text.find('=', equals + 1)) {
    std::size_t start = equals;
    while (start > 0 && is_name_character(text[start - 1])) {
      --start;
    }
    const std::string_view rest = text.substr(equals + 1);
    add(text.substr(start, equals - start), rest.substr(0, rest.find_first_of(ends)));
  }
}

void Secrets::add_arguments(const std::vector<std::string>& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    const std::string before = i > 0 ? arguments[i - 1] : "";
    if (before.starts_with('-') && before.find('=') == std::string::npos &&
        !argument.starts_with('-')) {
      add(before, argument);
    }
    // Only a list of backends has several settings in one argument.
    const bool is_one_setting =
        before == "--param" || (argument.starts_with("--") && !argument.starts_with("--backends="));
    add_settings(argument, "+,");
    if (is_one_setting) {
      add_settings(argument, "");
    }
  }
}

std::string Secrets::hide(std::string_view text) const {
  std::string hidden(text);
  for (const auto& [secret, replacement] : replacements_) {
    for (std::size_t at = hidden.find(secret); at != std::string::npos;
         at = hidden.find(secret, at + replacement.size())) {
      hidden.replace(at, secret.size(), replacement);
    }
  }
  return hidden;
}

Params Secrets::hide(const Params& settings) const {
  Params hidden;
  bool changed = false;
  for (const auto& item : settings.items()) {
    const std::string text = Params::to_string(item.second);
    const std::string shown = is_secret(item.first, text) ? std::string(kHiddenValue) : hide(text);
    const std::string name = hide(item.first);
    hidden.set(name, shown == text ? item.second : Params::Value(shown));
    changed = changed || shown != text || name != item.first;
  }
  return changed ? hidden : settings;  // a copy keeps the record of which were read
}

std::size_t Secrets::undecided_bytes(std::string_view text) const {
  std::size_t longest = 0;
  for (const auto& [secret, replacement] : replacements_) {
    for (std::size_t size = std::min(secret.size() - 1, text.size()); size > longest; --size) {
      if (text.ends_with(std::string_view(secret).substr(0, size))) {
        longest = size;
      }
    }
  }
  return longest;
}

}  // namespace detail

std::string without_secrets(std::string_view backend) {
  std::vector<std::string> parts = detail::split(backend, '+');
  for (std::string& part : parts) {
    detail::Secrets secrets;
    secrets.add_settings(part, "");
    part = secrets.hide(part);
  }
  return detail::join(parts, "+");
}

}  // namespace torchlap
