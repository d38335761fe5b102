#include "torchlap/results/stored.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/files.hpp"
#include "core/in_order.hpp"
#include "core/json.hpp"
#include "core/unicode.hpp"
#include "results/analysis.hpp"
#include "results/fingerprints.hpp"
#include "results/gbench_json.hpp"
#include "results/identity.hpp"
#include "results/results_json.hpp"
#include "results/total_time.hpp"

namespace torchlap {
namespace detail {
namespace {

Results read_stored_run(const fs::path& path) {
  const Json document = parse_foreign_json(read_text(path), path.string());
  if (document.contains("benchmarks")) {
    return results_from_gbench(document, path.string());
  }
  if (!document.contains("format")) {
    throw InputError(path.string() +
                     " is neither a results.json of torchlap nor the JSON of Google Benchmark");
  }
  Results results = results_from_json(document, path.string());
  add_error_if_stale(results, path);
  return results;
}

std::string stored_name(const CellResult& cell) {
  return cell.backend.empty() ? cell.workload : fmt::format("{}/{}", cell.workload, cell.backend);
}

Params without_keys(const Params& identity, const std::vector<std::string>& keys) {
  return keys_where(identity,
                    [&](const std::string& key) { return std::ranges::count(keys, key) == 0; });
}

/// What to say of two cells' identities, or "". Throws InputError where a gate cannot compare them.
std::string identity_warning(const Params& before, const Params& after,
                             const StoredOptions& options) {
  if (before.empty() || after.empty()) {
    return options.require_same_work
               ? "a run records no identity, so nothing shows that both did the same work"
               : "";
  }
  const Differences found =
      gate_differences(without_keys(before, options.ignored), without_keys(after, options.ignored));
  if (found.empty()) {
    return "";
  }
  std::string text = "the runs did different work: " + describe(found, "old", "new");
  if (options.require_same_work) {
    throw InputError(text + "; --ignore names the keys that may differ");
  }
  return text;
}

/// All of a stored run is one observation, however many processes it used: what changed on the
/// machine between the two runs is in every sample.
CellResult as_side(const CellResult* stored, const std::string& name, const char* side,
                   const StoredOptions& options) {
  if (stored == nullptr) {
    return {.workload = name,
            .backend = side,
            .status = Status::skipped,
            .reason = fmt::format("it is not in the {} file", side)};
  }
  CellResult cell = *stored;
  cell.workload = name;
  cell.backend = side;
  cell.identity = without_keys(cell.identity, options.ignored);
  // What it lost against its own study's baseline says nothing of the other side.
  if (cell.status == Status::too_lossy) {
    cell.status = Status::ok;
    cell.reason.clear();
  }
  cell.differs = cell.coarser = false;
  cell.layers.clear();
  cell.excerpts.clear();
  cell.launches.clear();
  cell.paired_calls.reset();
  cell.metrics.erase("sampling_time");
  cell.rounds.resize(cell.samples_s.size());
  std::iota(cell.rounds.begin(), cell.rounds.end(), 0);
  return cell;
}

/// For a gate, outputs that changed make the new cell `wrong`.
void compare_fingerprints(const CellResult& before, CellResult& after, bool same_machine,
                          const StoredOptions& options) {
  const std::optional<std::string> change = output_change(before.outputs, after.outputs);
  if (!change || std::ranges::count(options.ignored, "outputs") > 0) {
    return;
  }
  if (options.require_same_work &&
      (same_machine || !may_differ_by_near_tie(before.outputs, after.outputs))) {
    after.status = Status::wrong;
    after.reason = *change + "; --ignore outputs accepts that";
  } else {
    after.warnings.emplace_back("its outputs differ from the old run's: " + *change,
                                "changed_outputs");
  }
}

/// Two stored runs have no interval that could allow for slow calls, so the estimate does.
void estimate_by_total_time(Results& results) {
  for (const WorkloadView& workload : by_workload(results)) {
    if (workload.comparisons.empty()) {
      continue;
    }
    Comparison& comparison =
        results.comparisons.at(workload.comparisons.front() - results.comparisons.data());
    const auto mean_over_median = [](const CellResult* cell) {
      return std::max(1.0,
                      mean_but_slowest(cell->samples_s) / std::max(median(cell->samples_s), 1e-12));
    };
    const double tail =
        mean_over_median(workload.cells.back()) / mean_over_median(workload.cells.front());
    if (std::log(tail) > kGrossGap) {
      comparison.speedup /= tail;
      comparison.warnings.emplace_back("the estimate is that of total times");
    }
  }
}

std::vector<std::string> environment_differences(const Params& before, const Params& after) {
  // These differ between any two runs.
  constexpr std::array<std::string_view, 4> kPassing{"timestamp", "run_id", "date", "load_avg"};
  const auto text = [](const Params& side, const std::string& name) {
    return side.contains(name) ? fmt::format("'{}'", shorten(printable(side.get(name, "")), 200))
                               : "not recorded";
  };
  std::vector<std::string> differences;
  for (const auto& [name, value] : Params(before).update(after).items()) {
    if (std::ranges::find(kPassing, name) == kPassing.end() &&
        before.get(name, "") != after.get(name, "")) {
      differences.push_back(fmt::format("the environments differ in {}: old {}, new {}", name,
                                        text(before, name), text(after, name)));
    }
  }
  return differences;
}

Params shared_environment(const Params& before, const Params& after) {
  return keys_where(after, [&](const std::string& key) {
    return before.contains(key) && before.get(key, "") == after.get(key, "");
  });
}

}  // namespace
}  // namespace detail

Results compare_stored(const std::filesystem::path& old_file, const std::filesystem::path& new_file,
                       const StoredOptions& options) {
  const std::array runs{detail::read_stored_run(old_file), detail::read_stored_run(new_file)};
  const auto& [before, after] = runs;
  detail::InOrder<std::string, std::array<const CellResult*, 2>> sides;
  for (std::size_t side = 0; side < runs.size(); ++side) {
    for (const CellResult& cell : runs.at(side).cells) {
      const std::string name = detail::stored_name(cell);
      if (std::exchange(sides[name].at(side), &cell) != nullptr) {
        throw InputError(fmt::format("{}: two cells have the name '{}'",
                                     (side == 0 ? old_file : new_file).string(), name));
      }
    }
  }
  if (sides.size() == before.cells.size() + after.cells.size()) {
    throw InputError(
        fmt::format("{} and {} have no benchmark in common", old_file.string(), new_file.string()));
  }
  Results results{
      .study = "compare",
      .complete = before.complete && after.complete,
      .environment = detail::shared_environment(before.environment, after.environment),
      .paired = false,
      .columns = after.columns,
      .warnings = detail::environment_differences(before.environment, after.environment),
      .sweep = true,
      .compares_builds = true};
  if (options.require_same_work) {
    results.environment.set(detail::kGateKey, true);
  }
  if (before.study != after.study) {
    results.warnings.push_back(
        fmt::format("the studies differ: old '{}', new '{}'", before.study, after.study));
  }
  for (const Results& run : runs) {
    for (const std::string& error : run.errors) {
      results.errors.push_back(
          fmt::format("the {} run had an error: {}", &run == &before ? "old" : "new", error));
    }
  }
  results.cells.reserve(2 * sides.size());
  for (const auto& [name, cells] : sides) {
    const auto [old_cell, new_cell] = cells;
    results.cells.push_back(detail::as_side(old_cell, name, "old", options));
    results.cells.push_back(detail::as_side(new_cell, name, "new", options));
    if (old_cell == nullptr || new_cell == nullptr || !detail::is_timed(*old_cell) ||
        !detail::is_timed(*new_cell)) {
      continue;
    }
    if (old_cell->status == Status::ok && new_cell->status == Status::too_lossy) {
      (options.require_same_work ? results.errors : results.warnings)
          .push_back(fmt::format("{} has become too lossy: {}", name, new_cell->reason));
    }
    std::string warning = detail::identity_warning(
        detail::gate_identity(before, *old_cell), detail::gate_identity(after, *new_cell), options);
    if (!warning.empty() && std::ranges::count(results.warnings, warning) == 0) {
      results.warnings.push_back(std::move(warning));
    }
    detail::compare_fingerprints(
        *old_cell, results.cells.back(),
        detail::rounding_machine(before) == detail::rounding_machine(after), options);
  }
  analyse(results);
  detail::estimate_by_total_time(results);
  return results;
}

}  // namespace torchlap
