#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {

/// Named values, in the order they were set. Params remember which names `get` has read, through
/// copies too, so that a misspelt parameter is reported and does not pass for a result.
class TORCHLAP_API Params {
 public:
  /// What one name holds. A value from a flag or a backend's name is usually text, which `get`
  /// converts.
  using Value = std::variant<bool, std::int64_t, double, std::string>;

  /// With no values.
  Params() = default;
  /// As in `{{"steps", 4}, {"mode", "fast"}}`. Of two values with one name, the later holds.
  Params(std::initializer_list<std::pair<std::string, Value>> values);

  /// Adds or replaces one value, which then counts as unread.
  Params& set(std::string name, Value value);
  /// Sets every value of `other`, as `set` does.
  Params& update(const Params& other);

  /// Whether the name has a value. This does not count as reading it.
  bool contains(std::string_view name) const { return find(name) != nullptr; }
  /// Whether no name has a value.
  bool empty() const { return entries_.empty(); }

  /// The value as a bool, number or string. Text converts ("off", "64").
  /// Throws InputError if the name is missing or the value does not fit `T`.
  template <class T>
  T get(std::string_view name) const {
    if constexpr (std::same_as<T, bool>) {
      return get_bool(name);
    } else if constexpr (std::integral<T>) {
      const std::int64_t value = get_integer(name);
      if (!std::in_range<T>(value)) {
        reject(name, "a number in range");
      }
      return static_cast<T>(value);
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(get_real(name));
    } else {
      return T(to_string(read(name)));
    }
  }

  /// As `get<T>(name)`, with a value for a missing name.
  template <class T>
  T get(std::string_view name, T fallback) const {
    return contains(name) ? get<T>(name) : std::move(fallback);
  }
  /// The same for a string literal as the fallback.
  std::string get(std::string_view name, const char* fallback) const {
    return get<std::string>(name, fallback);
  }

  /// Every name and value. This does not count as reading them.
  std::vector<std::pair<std::string, Value>> items() const;
  /// The names that `get` has not read since they were set.
  std::vector<std::string> unread() const;

  /// A value as text: "true", "64", "0.5", or the string itself without quotes.
  static std::string to_string(const Value& value);
  /// "name=value name=value".
  std::string to_string() const;

  /// The same names in the same order, with equal values of the same types. Reads do not count.
  bool operator==(const Params& other) const { return items() == other.items(); }

 private:
  struct Entry {
    std::string name;
    Value value;
    std::shared_ptr<std::atomic<bool>> was_read;
  };

  const Entry* find(std::string_view name) const;
  const Value& read(std::string_view name) const;
  bool get_bool(std::string_view name) const;
  std::int64_t get_integer(std::string_view name) const;
  double get_real(std::string_view name) const;
  [[noreturn]] void reject(std::string_view name, std::string_view expected) const;

  std::vector<Entry> entries_;
};

}  // namespace torchlap
