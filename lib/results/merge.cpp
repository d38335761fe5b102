#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/strings.hpp"
#include "results/analysis.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap {
namespace {

auto finished_cells(const detail::WorkloadView& workload) {
  return std::ranges::count_if(
      workload.cells, [](const CellResult* cell) { return cell->status != Status::pending; });
}

void add_new(std::vector<std::string>& to, const std::vector<std::string>& from) {
  for (const std::string& text : from) {
    if (std::ranges::find(to, text) == to.end()) {
      to.push_back(text);
    }
  }
}

/// The first shard of the study that no part holds, or "".
std::string missing_shard(const std::vector<Results>& parts) {
  std::set<std::string> held;
  for (const Results& part : parts) {
    held.insert(part.environment.get("shard", ""));
  }
  const std::int64_t count =
      detail::parse_integer(detail::split(*held.rbegin(), '/').back()).value_or(0);
  // A part that is no shard was merged before, and may hold any of them.
  for (std::int64_t index = 0; index < count && !held.contains(""); ++index) {
    if (std::string shard = fmt::format("{}/{}", index, count); !held.contains(shard)) {
      return shard;
    }
  }
  return "";
}

Params without_shard(const Params& environment) {
  Params rest;
  for (const auto& [name, value] : environment.items()) {
    if (name != "shard") {
      rest.set(name, value);
    }
  }
  return rest;
}

void require_same_study(const Results& first, const Results& part) {
  if (part.study != first.study) {
    throw InputError(fmt::format("cannot merge results of different studies, '{}' and '{}'",
                                 first.study, part.study));
  }
  if (part.paired != first.paired) {
    throw InputError("cannot merge paired results with unpaired ones");
  }
}

}  // namespace

Results merge(const std::vector<Results>& parts) {
  if (parts.empty()) {
    throw InputError("there are no results to merge");
  }
  const Results& first = parts.front();
  Results merged{.study = first.study,
                 .environment = without_shard(first.environment),
                 .load_s = first.load_s,
                 .paired = first.paired,
                 .columns = first.columns,
                 .sweep = first.sweep};
  std::vector<detail::WorkloadView> chosen;
  std::unordered_map<std::string, std::size_t> index;
  for (const Results& part : parts) {
    require_same_study(first, part);
    merged.planned_comparisons = std::max(merged.planned_comparisons, part.planned_comparisons);
    add_new(merged.warnings, part.warnings);
    add_new(merged.errors, part.errors);
    for (const char* key : {"device_name", "libtorch", "dtype", "model"}) {
      const std::string ours = first.environment.get(key, "");
      if (const std::string theirs = part.environment.get(key, ""); theirs != ours) {
        add_new(merged.warnings,
                {fmt::format("the merged parts differ in {}: '{}' and '{}'", key, ours, theirs)});
      }
    }
    for (detail::WorkloadView& workload : detail::by_workload(part)) {
      const auto [entry, is_new] = index.try_emplace(workload.name, chosen.size());
      if (is_new) {
        chosen.push_back(std::move(workload));
        continue;
      }
      detail::WorkloadView& held = chosen[entry->second];
      if (finished_cells(held) == std::ssize(held.cells) &&
          finished_cells(workload) == std::ssize(workload.cells)) {
        throw InputError(fmt::format("cannot merge: two parts have each measured the workload '{}'",
                                     workload.name));
      }
      if (finished_cells(workload) > finished_cells(held)) {
        held = std::move(workload);
      }
    }
  }
  for (const detail::WorkloadView& workload : chosen) {
    for (const CellResult* cell : workload.cells) {
      merged.cells.push_back(*cell);
    }
  }
  merged.complete = std::ranges::count(merged.cells, Status::pending, &CellResult::status) == 0;
  if (const std::string shard = missing_shard(parts); !shard.empty()) {
    merged.complete = false;
    merged.warnings.push_back(fmt::format("the shard {} is missing", shard));
  }
  analyse(merged);
  return merged;
}

}  // namespace torchlap
