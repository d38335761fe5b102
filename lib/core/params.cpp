#include "torchlap/core/params.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/param_lookups.hpp"
#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap {
namespace {

/// One set for each `names_looked_up` that is running on this thread, the innermost first.
struct Lookups {
  std::set<std::string> names;
  Lookups* outer = nullptr;
};
thread_local Lookups* open_lookups = nullptr;

}  // namespace

std::set<std::string> detail::names_looked_up(const std::function<void()>& work) {
  Lookups lookups{.outer = open_lookups};
  open_lookups = &lookups;
  try {
    work();
  } catch (...) {
    open_lookups = lookups.outer;
    throw;
  }
  open_lookups = lookups.outer;
  return std::move(lookups.names);
}

Params::Params(std::initializer_list<std::pair<std::string, Value>> values) {
  for (const auto& [name, value] : values) {
    set(name, value);
  }
}

Params& Params::set(std::string name, Value value) {
  Entry entry{std::move(name), std::move(value), std::make_shared<std::atomic<bool>>(false)};
  const auto existing = std::ranges::find(entries_, entry.name, &Entry::name);
  if (existing == entries_.end()) {
    entries_.push_back(std::move(entry));
  } else {
    *existing = std::move(entry);
  }
  return *this;
}

Params& Params::update(const Params& other) {
  for (auto& [name, value] : other.items()) {
    set(std::move(name), std::move(value));
  }
  return *this;
}

std::vector<std::pair<std::string, Params::Value>> Params::items() const {
  std::vector<std::pair<std::string, Value>> items;
  items.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    items.emplace_back(entry.name, entry.value);
  }
  return items;
}

std::vector<std::string> Params::unread() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (!entry.was_read->load()) {
      names.push_back(entry.name);
    }
  }
  return names;
}

std::string Params::to_string(const Value& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string Params::to_string() const {
  std::vector<std::string> parts;
  parts.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    parts.push_back(entry.name + "=" + to_string(entry.value));
  }
  return detail::join(parts, " ");
}

const Params::Entry* Params::find(std::string_view name) const {
  for (Lookups* lookups = open_lookups; lookups != nullptr; lookups = lookups->outer) {
    lookups->names.emplace(name);
  }
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  return entry == entries_.end() ? nullptr : &*entry;
}

const Params::Value& Params::read(std::string_view name) const {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    throw InputError(fmt::format("the parameter '{}' is missing", name));
  }
  entry->was_read->store(true, std::memory_order_relaxed);
  return entry->value;
}

bool Params::get_bool(std::string_view name) const {
  if (const auto value = detail::parse_bool(to_string(read(name)))) {
    return *value;
  }
  reject(name, "on or off");
}

std::int64_t Params::get_integer(std::string_view name) const {
  const Value& value = read(name);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    return *integer;
  }
  if (const auto parsed = detail::parse_integer(to_string(value))) {
    return *parsed;
  }
  reject(name, "a whole number");
}

double Params::get_real(std::string_view name) const {
  const Value& value = read(name);
  if (const auto* real = std::get_if<double>(&value)) {
    return *real;
  }
  if (const auto parsed = detail::parse_real(to_string(value))) {
    return *parsed;
  }
  reject(name, "a number");
}

void Params::reject(std::string_view name, std::string_view expected) const {
  throw InputError(fmt::format("the parameter '{}' is '{}', but must be {}", name,
                               to_string(read(name)), expected));
}

}  // namespace torchlap
