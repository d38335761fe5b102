#include <fmt/format.h>

#include <algorithm>

#include "core/in_order.hpp"
#include "results/analysis.hpp"
#include "results/fingerprints.hpp"
#include "results/identity.hpp"
#include "results/shards.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap {
namespace {

auto finished_cells(const detail::WorkloadView& workload) {
  return std::ranges::count_if(
      workload.cells, [](const CellResult* cell) { return cell->status != Status::pending; });
}

bool is_finished(const detail::WorkloadView& workload) {
  return !workload.cells.empty() && finished_cells(workload) == std::ssize(workload.cells);
}

void add_new(std::vector<std::string>& to, const std::vector<std::string>& from) {
  for (const std::string& text : from) {
    if (std::ranges::find(to, text) == to.end()) {
      to.push_back(text);
    }
  }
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

/// A machine of another kind may well have a build of its own.
void require_same_program(const std::vector<Results>& parts) {
  std::map<std::string, std::string> programs;
  for (const Results& part : parts) {
    const std::string program = part.environment.get("program", "");
    if (detail::is_sharded(part) && !program.empty() &&
        programs.try_emplace(detail::rounding_machine(part), program).first->second != program) {
      throw InputError("cannot merge shards that two versions of the program measured");
    }
  }
}

/// Throws InputError if two parts differ in their work.
Params merged_identity(const std::vector<Results>& parts) {
  Params merged;
  const Results* first_shard = nullptr;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Results& part = parts[i];
    if (part.identity.empty()) {
      continue;
    }
    detail::Differences found =
        detail::merge_differences(merged.empty() ? part.identity : merged, part.identity, false);
    if (detail::is_sharded(part)) {
      first_shard = first_shard == nullptr ? &part : first_shard;
      if (found.empty()) {
        found = detail::merge_differences(first_shard->identity, part.identity, true);
      }
    }
    if (!found.empty()) {
      throw InputError("cannot merge parts that did different work: " +
                       detail::describe(found, "an earlier part", fmt::format("part {}", i + 1)));
    }
    merged = Params(part.identity).update(merged);
  }
  // What is merged later must belong with the shards, whatever else was added to them.
  return first_shard == nullptr ? merged : merged.update(first_shard->identity);
}

/// Identities leave the machine out. Where there is none, the environment is all that is known.
std::vector<std::string> environment_warnings(const Results& first, const Results& part) {
  const bool identified = !first.identity.empty() && !part.identity.empty();
  std::vector<std::string> warnings;
  if (!identified && &part != &first) {
    warnings.emplace_back(
        "a part records no identity, so nothing shows that all did the same work");
  }
  for (const auto& [key, ours, theirs] : detail::differences(first.environment, part.environment)) {
    const bool passing =
        key == "timestamp" || key == "run_id" || key == "command" || key == "shard";
    if (identified ? key == "device_name" || key == "libtorch" : !passing) {
      warnings.push_back(fmt::format("the merged parts differ in {}: '{}' and '{}'", key,
                                     ours.value_or(""), theirs.value_or("")));
    }
  }
  return warnings;
}

}  // namespace

Results merge(const std::vector<Results>& parts) {
  if (parts.empty()) {
    throw InputError("there are no results to merge");
  }
  const Results& first = parts.front();
  for (const Results& part : parts) {
    require_same_study(first, part);
    if (part.quality != first.quality) {
      throw InputError(
          fmt::format("the parts have the quality bars '{}' and '{}'; torchlap report --quality "
                      "gives one another",
                      first.quality, part.quality));
    }
  }
  require_same_program(parts);
  Results merged{.study = first.study,
                 .environment = detail::keys_where(
                     first.environment, [](const std::string& key) { return key != "shard"; }),
                 .load_s = first.load_s,
                 .paired = first.paired,
                 .columns = first.columns,
                 .sweep = first.sweep,
                 .identity = merged_identity(parts),
                 .compares_builds = first.compares_builds,
                 .quality = first.quality};
  detail::InOrder<std::string, detail::WorkloadView> chosen;
  for (const Results& part : parts) {
    merged.planned_comparisons = std::max(merged.planned_comparisons, part.planned_comparisons);
    add_new(merged.warnings, part.warnings);
    add_new(merged.errors, part.errors);
    add_new(merged.warnings, environment_warnings(first, part));
    for (detail::WorkloadView& workload : detail::by_workload(part)) {
      detail::WorkloadView& held = chosen[workload.name];
      if (is_finished(held) && is_finished(workload)) {
        throw InputError(fmt::format("cannot merge: two parts have each measured the workload '{}'",
                                     workload.name));
      }
      if (held.cells.empty() || finished_cells(workload) > finished_cells(held)) {
        held = std::move(workload);
      }
    }
  }
  for (const auto& [name, workload] : chosen) {
    for (const CellResult* cell : workload.cells) {
      merged.cells.push_back(*cell);
    }
    for (const Comparison* comparison : workload.comparisons) {
      merged.comparisons.push_back(*comparison);  // `analyse` keeps those that it cannot make
    }
  }
  merged.complete = std::ranges::count(merged.cells, Status::pending, &CellResult::status) == 0;
  detail::account_for_shards(parts, merged);
  analyse(merged);
  return merged;
}

}  // namespace torchlap
