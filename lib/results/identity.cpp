#include "results/identity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/strings.hpp"
#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

/// A stored value is valid text, so values are compared in that form.
std::optional<std::string> identity_value(const Params& identity, const std::string& name) {
  return identity.contains(name) ? std::optional(valid_utf8(identity.get(name, ""))) : std::nullopt;
}

bool is_under_test(const std::string& name) {
  return name.starts_with(kCodeKey) || name.starts_with(kBackendKey);
}

bool is_of_this_machine(const std::string& name) {
  return name == "device" || name == "device_name" || name == "libtorch" ||
         name.starts_with(kModifiedKey);
}

bool lists_the_cells(const std::string& name) { return name == "workloads" || name == "backends"; }

/// The first counter that both cells have, and differ in. FLOPs and bytes are costs, not work done.
std::optional<UnequalWork> unequal_counter(const CellResult& baseline, const CellResult& cell) {
  constexpr double kMaxShare = 1e-3;
  for (const auto& [name, metric] : cell.metrics) {
    const std::optional<double> other = baseline.metric(name);
    if (other && name != "flops" && name != "bytes" &&
        cell.metrics.contains(name + "_per_second") &&
        std::abs(*other - metric.value) > kMaxShare * std::abs(*other)) {
      return UnequalWork{fmt::format("{} is {:g} in {} and {:g} in {}", name, *other,
                                     baseline.backend, metric.value, cell.backend)};
    }
  }
  return std::nullopt;
}

bool differ_in_backend_params(const CellResult& baseline, const CellResult& cell) {
  if (baseline.identity.empty() || cell.identity.empty()) {
    return baseline.params != cell.params;
  }
  return std::ranges::any_of(
      differences(baseline.identity, cell.identity),
      [](const Difference& one) { return one.name.starts_with(kBackendKey); });
}

}  // namespace

Params keys_where(const Params& params, const std::function<bool(const std::string&)>& keep) {
  Params kept;
  for (const auto& [name, value] : params.items()) {
    if (keep(name)) {
      kept.set(name, value);
    }
  }
  return kept;
}

Differences differences(const Params& first, const Params& second) {
  Differences found;
  for (const auto& [name, value] : Params(first).update(second).items()) {
    const bool is_time = name.starts_with(kModifiedKey);
    const std::string whole =
        fmt::format("{}{}", kWholeKey, name.substr(is_time ? kModifiedKey.size() : 0));
    const bool both_whole = first.contains(whole) && second.contains(whole);
    if (name.starts_with(kWholeKey) || (is_time && both_whole)) {
      continue;
    }
    Difference one{name, identity_value(first, name), identity_value(second, name)};
    if (one.first == one.second && both_whole) {
      one = {name, identity_value(first, whole), identity_value(second, whole)};
    }
    if (one.first != one.second && (!name.starts_with(kHubKey) || (one.first && one.second))) {
      found.push_back(std::move(one));
    }
  }
  return found;
}

std::string describe(const Differences& found, std::string_view first, std::string_view second) {
  constexpr std::size_t kMaxNamed = 6;
  const auto text = [](const std::optional<std::string>& value) {
    return value ? fmt::format("'{}'", shorten(printable(*value), 100)) : "not set";
  };
  std::vector<std::string> clauses;
  for (const Difference& one : found) {
    if (clauses.size() == kMaxNamed) {
      clauses.push_back(fmt::format("and {} more", found.size() - kMaxNamed));
      break;
    }
    clauses.push_back(fmt::format("{} is {} in {} and {} in {}", printable(one.name),
                                  text(one.first), first, text(one.second), second));
  }
  return join(clauses, "; ");
}

Differences merge_differences(const Params& first, const Params& second, bool are_shards) {
  Differences found = differences(first, second);
  std::erase_if(found, [&](const Difference& one) {
    const bool of_other_cells = lists_the_cells(one.name) || one.name == "prompts" ||
                                one.name == "saved_calls" ||
                                (is_under_test(one.name) && (!one.first || !one.second));
    return is_of_this_machine(one.name) || (of_other_cells && !are_shards);
  });
  return found;
}

Params gate_identity(const Results& results, const CellResult& cell) {
  if (results.identity.empty() || cell.identity.empty()) {
    return {};
  }
  const bool on_cpu = results.identity.get("device", "cpu") == "cpu";
  return keys_where(Params(results.identity).update(cell.identity), [&](const std::string& key) {
    const std::string name = key.starts_with(kWholeKey) ? key.substr(kWholeKey.size()) : key;
    return !is_under_test(name) && !is_of_this_machine(name) && !lists_the_cells(name) &&
           (on_cpu || name != "threads");
  });
}

Differences gate_differences(const Params& earlier, const Params& later) {
  Differences found = differences(earlier, later);
  std::erase_if(found,
                [](const Difference& one) { return one.name == "check" && one.second == "true"; });
  return found;
}

std::optional<UnequalWork> unequal_work(const CellResult& baseline, const CellResult& cell) {
  Differences found = differences(baseline.identity, cell.identity);
  std::erase_if(found, [](const Difference& one) {
    const bool is_work = one.name.starts_with(kParamKey) || one.name.starts_with(kWorkKey) ||
                         one.name == "prompts" || one.name == "inputs";
    return !is_work || !one.first || !one.second;
  });
  if (!found.empty()) {
    return UnequalWork{describe(found, baseline.backend, cell.backend)};
  }
  std::optional<UnequalWork> counted = unequal_counter(baseline, cell);
  if (counted) {
    counted->asked_for = differ_in_backend_params(baseline, cell);
  }
  return counted;
}

std::optional<std::string> unfair_work(const CellResult& baseline, const CellResult& cell) {
  const std::optional<UnequalWork> unequal = unequal_work(baseline, cell);
  return unequal && !unequal->asked_for ? std::optional(unequal->text) : std::nullopt;
}

bool is_checked(const CellResult& cell) {
  if (cell.identity.contains("check")) {
    return cell.identity.get("check", "") != "false";
  }
  const auto note = cell.notes.find("check");
  return note == cell.notes.end() || note->second != "off";
}

std::vector<std::string> cell_values(const Results& results, std::string_view key) {
  std::vector<std::string> values;
  for (const CellResult& cell : results.cells) {
    std::string value = cell.identity.get(key, "");
    if (!value.empty() && std::ranges::count(values, value) == 0) {
      values.push_back(std::move(value));
    }
  }
  return values;
}

}  // namespace torchlap::detail
