#include "run/shared_state.hpp"

#include <algorithm>

#include "core/param_lookups.hpp"
#include "timing/memory_meter.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap::detail {
namespace {

/// This does not count as reading it.
std::optional<std::string> param_text(const Params& params, const std::string& name) {
  for (const auto& [own, value] : params.items()) {
    if (own == name) {
      return Params::to_string(value);
    }
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<void> SharedState::find_or_make(
    std::type_index type, const std::string& variant, const Params& params,
    const std::function<std::shared_ptr<void>()>& make) {
  const auto fits = [&](const Entry& entry) {
    return entry.type == type && entry.variant == variant &&
           std::ranges::all_of(entry.made_from, [&](const auto& param) {
             return param_text(params, param.first) == param.second;
           });
  };
  if (const auto found = std::ranges::find_if(entries_, fits); found != entries_.end()) {
    // They had their effect on this cell too.
    for (const auto& [name, value] : found->made_from) {
      params.get(name, "");
    }
    asked_for_.insert(&*found);
    return found->value;
  }

  Entry entry{.type = type, .variant = variant};
  std::set<std::string> names = names_looked_up(
      [&] { entry.bytes = measure_memory(device_, [&] { entry.value = make(); }).held; });
  // A cache is often sized from the inputs, and not from their parameters.
  for (const Entry* earlier : asked_for_) {
    for (const auto& [name, value] : earlier->made_from) {
      names.insert(name);
    }
  }
  for (const std::string& name : names) {
    entry.made_from[name] = param_text(params, name);
  }
  asked_for_.insert(&entries_.emplace_back(std::move(entry)));
  return entries_.back().value;
}

std::int64_t SharedState::bytes_asked_for() const {
  std::int64_t bytes = 0;
  for (const Entry* entry : asked_for_) {
    bytes += entry->bytes;
  }
  return bytes;
}

std::shared_ptr<void> find_or_make(SharedState& state, std::type_index type,
                                   const std::string& variant, const Params& params,
                                   const std::function<std::shared_ptr<void>()>& make) {
  return state.find_or_make(type, variant, params, make);
}

}  // namespace torchlap::detail
