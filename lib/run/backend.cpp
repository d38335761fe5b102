#include "torchlap/run/backend.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "attention/binding/bound_kernel.hpp"
#include "core/strings.hpp"
#include "run/swap_part.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/text.hpp"

namespace torchlap {
namespace {

constexpr std::size_t kMaxConfigurations = 256;

Backend setting_backend(const std::string& part) {
  const std::size_t equals = part.find('=');
  const std::string name = part.substr(0, equals);
  const std::string value = part.substr(equals + 1);
  if (name.empty() || name == "env.") {
    throw InputError(fmt::format("the backend setting '{}' has no name before '='", part));
  }
  if (std::optional<Backend> swap = detail::swap_part(name, value)) {
    return std::move(*swap);
  }
  Backend backend{.name = part};
  if (name.starts_with("env.")) {
    backend.environment[name.substr(4)] = value;
  } else if (value.find('|') == std::string::npos) {
    backend.params.set(name, value);
  } else {
    for (const std::string& choice : detail::split(value, '|')) {
      backend.configurations.push_back({{name, choice}});
    }
  }
  return backend;
}

Backend backend_part(const std::string& part, const std::vector<Backend>& defined) {
  if (const auto own = std::ranges::find(defined, part, &Backend::name); own != defined.end()) {
    return *own;
  }
  if (part == "default") {
    return {.name = part};
  }
  if (part.find('=') != std::string::npos) {
    return setting_backend(part);
  }
  if (auto kernel = attention::find_kernel(part)) {
    return {.name = part, .attention = std::move(kernel)};
  }

  std::vector<std::string> known = attention::kernel_names();
  for (const Backend& backend : defined) {
    if (std::ranges::count(known, backend.name) == 0) {
      known.push_back(backend.name);
    }
  }
  throw InputError(fmt::format(
      "unknown backend '{}'{}; the known ones are {}, and ns::op from a library given to --load",
      part,
      part.find("::") == std::string::npos ? "" : " (no loaded library registers that operator)",
      detail::join(known, ", ")));
}

/// As opposed to the rest of a secret in Base64, which may hold "+" and end in "=".
bool looks_like_part(const std::string& text, const std::vector<Backend>& defined) {
  return text.find('=') != std::string::npos
             ? !text.ends_with('=')
             : text == "default" || std::ranges::count(defined, text, &Backend::name) > 0 ||
                   attention::find_kernel(text).has_value();
}

std::vector<Params> product_of(const std::vector<Params>& first,
                               const std::vector<Params>& second) {
  if (std::max<std::size_t>(first.size(), 1) * std::max<std::size_t>(second.size(), 1) >
      kMaxConfigurations) {
    throw InputError(
        fmt::format("a backend may have at most {} configurations", kMaxConfigurations));
  }
  if (first.empty() || second.empty()) {
    return first.empty() ? second : first;
  }
  std::vector<Params> product;
  for (const Params& a : first) {
    for (const Params& b : second) {
      product.push_back(Params(a).update(b));
    }
  }
  return product;
}

}  // namespace

Backend operator+(Backend first, const Backend& second) {
  first.name += (first.name.empty() ? "" : "+") + second.name;
  first.params.update(second.params);
  if (second.attention) {
    first.attention = second.attention;
  }
  first.overrides.insert(first.overrides.end(), second.overrides.begin(), second.overrides.end());
  first.replacements.insert(first.replacements.end(), second.replacements.begin(),
                            second.replacements.end());
  for (const auto& [name, value] : second.environment) {
    first.environment[name] = value;
  }

  // A value that the second fixes is no longer searched.
  std::vector<Params> searched;
  for (const Params& configuration : first.configurations) {
    Params open;
    for (const auto& [name, value] : configuration.items()) {
      if (!second.params.contains(name)) {
        open.set(name, value);
      }
    }
    if (!open.empty() && std::ranges::count(searched, open) == 0) {
      searched.push_back(std::move(open));
    }
  }
  first.configurations = product_of(searched, second.configurations);
  return first;
}

Backend parse_backend(const std::string& text, const std::vector<Backend>& defined) {
  if (const auto own = std::ranges::find(defined, text, &Backend::name); own != defined.end()) {
    return *own;
  }
  Backend backend;
  std::string secret_before;
  for (const std::string& given : detail::split(text, '+')) {
    const std::string part(detail::trim(given));
    if (!secret_before.empty() && !looks_like_part(part, defined)) {
      throw InputError(fmt::format(
          "what follows {} is no backend part. A secret that holds '+' must be set in the "
          "environment instead",
          secret_before));
    }
    backend = std::move(backend) + backend_part(part, defined);
    secret_before = without_secrets(part) == part ? "" : without_secrets(part);
  }
  backend.name = text;
  if (backend.attention) {
    attention::detail::take_parts(*backend.attention, backend.params);
  }
  return backend;
}

void load_library(const std::filesystem::path& file) {
  // A bare name would be looked for among the system's libraries, and not in this folder.
  const std::filesystem::path path =
      std::filesystem::exists(file) ? std::filesystem::absolute(file) : file;
  if (::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    throw InputError(fmt::format("cannot load {}: {}", file.string(), ::dlerror()));
  }
}

}  // namespace torchlap
