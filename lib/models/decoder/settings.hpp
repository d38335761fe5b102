#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "core/json.hpp"
#include "core/unicode.hpp"
#include "models/checkpoint/advice.hpp"

namespace torchlap::models {

inline constexpr std::int64_t kMaxConfigSize = std::int64_t{1} << 24U;

/// A JSON object in which null counts as missing, and whose errors name the key.
class Settings {
 public:
  using Json = detail::Json;

  Settings(Json object, std::string source)
      : object_(std::move(object)), source_(std::move(source)) {}

  bool has(const char* key) const { return object_.contains(key) && !object_[key].is_null(); }
  /// For the few keys whose null differs from their default.
  bool is_null(const char* key) const { return object_.contains(key) && object_[key].is_null(); }
  const Json& at(const char* key) const {
    if (!has(key)) {
      throw InputError(fmt::format("{}: \"{}\" is missing", source_, key));
    }
    return object_[key];
  }
  Settings inner(const char* key) const { return {at(key), source_}; }

  std::int64_t size(const char* key, std::int64_t most = kMaxConfigSize) const {
    if (!at(key).is_number_integer() || at(key) < 1 || at(key) > most) {
      reject(key, fmt::format("a whole number from 1 to {}", most));
    }
    return at(key).get<std::int64_t>();
  }
  std::int64_t size_or(const char* key, std::int64_t fallback,
                       std::int64_t most = kMaxConfigSize) const {
    return has(key) ? size(key, most) : fallback;
  }
  double real(const char* key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) {
      return *fallback;
    }
    if (!at(key).is_number() || at(key) <= 0) {
      reject(key, "a number above 0");
    }
    return at(key).get<double>();
  }
  bool flag(const char* key, bool fallback) const {
    if (has(key) && !at(key).is_boolean()) {
      reject(key, "true or false");
    }
    return has(key) ? at(key).get<bool>() : fallback;
  }
  template <class T>
  T choice(const char* key, std::initializer_list<std::pair<const char*, T>> choices,
           std::optional<T> fallback = {}) const {
    if (!has(key) && fallback) {
      return *fallback;
    }
    std::string known;
    for (const auto& [name, value] : choices) {
      if (at(key) == name) {
        return value;
      }
      known += fmt::format("{}{}", known.empty() ? "one of " : ", ", name);
    }
    refuse(key, known);
  }

  /// For a value that no model has.
  [[noreturn]] void reject(const char* key, const std::string& expected) const {
    throw InputError(fmt::format("{}: \"{}\" is {}, and torchlap needs {}", source_, key,
                                 has(key) ? shorten(detail::dump_json(at(key)), 60) : "missing",
                                 expected));
  }
  /// For a value that a model may have, and that the decoder cannot compute.
  [[noreturn]] void refuse(const char* key, const std::string& expected) const {
    reject(key, fmt::format("{}. {}", expected, kExportAdvice));
  }

 private:
  Json object_;
  std::string source_;
};

}  // namespace torchlap::models
