#include "torchlap/results/golden.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/files.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "results/analysis.hpp"
#include "results/fingerprints.hpp"
#include "results/golden_file.hpp"
#include "results/identity.hpp"
#include "results/iree_golden.hpp"
#include "results/statistics.hpp"
#include "results/total_time.hpp"

namespace torchlap {
namespace detail {
namespace {

/// Workload and backend.
using CellKey = std::pair<std::string, std::string>;

CellKey key_of(const Json& entry) {
  return {entry["workload"].get<std::string>(), entry["backend"].get<std::string>()};
}

std::string golden_device(const Results& results, const GoldenOptions& options) {
  if (!options.device_key.empty()) {
    return valid_utf8(options.device_key);
  }
  std::string device =
      results.environment.get("device_name", results.environment.get("device", ""));
  if (device.empty()) {
    throw InputError(
        "the results do not name their device, so no goldens can be matched with them");
  }
  return valid_utf8(device);
}

/// A file holds valid text only, so names are matched in that form.
CellKey key_of(const CellResult& cell) {
  return {valid_utf8(cell.workload), valid_utf8(cell.backend)};
}

std::optional<double> golden_time(const CellResult& cell, bool use_mean) {
  if (cell.samples_s.empty()) {
    return cell.metric(use_mean ? "mean_time" : "median_time");
  }
  return use_mean ? mean(cell.samples_s) : median(cell.samples_s);
}

std::string status_fault(const CellResult& cell) {
  return fmt::format("its status is {}{}{}", to_string(cell.status),
                     cell.reason.empty() ? "" : ": ", first_line(cell.reason));
}

std::string excess_message(const GoldenCheck& check) {
  if (check.metric == "error") {
    return fmt::format("{:.3g} is over the limit of {:.3g}", *check.current, *check.limit);
  }
  if (!check.metric.ends_with("_time")) {
    return fmt::format("{:.0f} is over the limit of {:.0f} by {:.0f}", *check.current, *check.limit,
                       std::ceil(*check.current - *check.limit));
  }
  return fmt::format("{} is over the limit of {} (golden {})", format_seconds(*check.current),
                     format_seconds(*check.limit), format_seconds(*check.golden));
}

/// `cell` is null if the results lack it.
GoldenCheck evaluate(const CellKey& key, const CellResult* cell, const std::string& metric,
                     double golden, double tolerance) {
  GoldenCheck check{.workload = key.first,
                    .backend = key.second,
                    .metric = metric,
                    .golden = golden,
                    .limit = golden * tolerance};
  if (cell == nullptr || !detail::is_timed(*cell)) {
    check.message =
        "no result: " + (cell == nullptr ? "the results have no such cell" : status_fault(*cell));
    return check;
  }
  const bool is_time = metric.ends_with("_time");
  check.current = is_time ? golden_time(*cell, metric == "mean_time") : cell->metric(metric);
  // A time has been through milliseconds and back.
  check.passed = check.current && *check.current <= *check.limit * (is_time ? 1 + 1e-12 : 1);
  if (!check.passed) {
    check.message = check.current ? excess_message(check) : "no result: it was not measured";
  }
  return check;
}

std::vector<GoldenCheck> evaluate_entry(const Json& entry, const CellResult* cell,
                                        const GoldenOptions& options) {
  std::vector<GoldenCheck> checks;
  const CellKey key = key_of(entry);
  if (const Json time = entry.value("time_ms", Json()); !time.is_null()) {
    checks.push_back(evaluate(key, cell, entry.value("statistic", "median") + "_time",
                              time.get<double>() / 1000,
                              entry.value("time_tolerance", options.tolerance)));
    // A median hides slow calls, so one that passes is held to its share of the mean too.
    GoldenCheck& check = checks.back();
    const Json share = entry.value("mean_over_median", Json());
    const bool has_share = check.passed && !share.is_null() && !cell->samples_s.empty();
    if (const double total = has_share ? mean_but_slowest(cell->samples_s) : 0;
        has_share && total > *check.limit * share.get<double>() * (1 + 1e-12)) {
      check.metric = "mean_time";
      check.current = total;
      *check.golden *= share.get<double>();
      *check.limit *= share.get<double>();
      check.passed = false;
      check.message = excess_message(check);
    }
  }
  if (const Json error = entry.value("error", Json()); !error.is_null()) {
    checks.push_back(evaluate(key, cell, "error", error.get<double>(), 1));
  }
  for (const std::string metric : kGoldenCounts) {
    if (const Json count = entry.value(metric, Json()); !count.is_null()) {
      checks.push_back(
          evaluate(key, cell, metric, count.get<double>(),
                   metric == "peak_memory_bytes" ? entry.value("memory_tolerance", 1.0) : 1));
    }
  }
  return checks;
}

/// Why the entry's values are not those of this cell's work, or nothing. A null lets a key differ.
std::optional<GoldenCheck> identity_fault(const Json& entry, const Params& identity) {
  const Json& stored = entry["identity"];
  Differences found = gate_differences(params_from_json(stored), identity);
  std::erase_if(found, [&](const Difference& one) {
    return stored.contains(one.name) && stored[one.name].is_null();
  });
  if (found.empty()) {
    return std::nullopt;
  }
  const auto [workload, backend] = key_of(entry);
  return GoldenCheck{
      .workload = workload,
      .backend = backend,
      .metric = "identity",
      .message = "the golden is of other work: " + describe(found, "the golden", "this run")};
}

/// Compares the cell's outputs with the entry's. Nothing if they changed as they may on another
/// machine, and so cannot be judged.
std::optional<GoldenCheck> check_outputs(const Json& entry, const CellResult& cell,
                                         const std::string& machine) {
  const Fingerprints stored = fingerprints_from_json(entry["outputs"]);
  const std::optional<std::string> change = output_change(stored, cell.outputs);
  if (change && may_differ_by_near_tie(stored, cell.outputs) &&
      entry.value("outputs_from", "") != machine) {
    return std::nullopt;
  }
  const auto [workload, backend] = key_of(entry);
  return GoldenCheck{
      .workload = workload,
      .backend = backend,
      .metric = "outputs",
      .passed = !change,
      .message =
          change ? *change + "; seed the weights and inputs, or --update if that is intended" : ""};
}

std::string nothing_for_device(const Json& devices, const std::string& device,
                               const fs::path& file) {
  std::vector<std::string> others;
  for (const auto& [name, entries] : devices.get_ref<const Json::object_t&>()) {
    if (name != device) {
      others.push_back(fmt::format("'{}'", name));
    }
  }
  return fmt::format("{} has no goldens for the device '{}'{}{}; write them with --update",
                     file.string(), device, others.empty() ? "" : ", only for ",
                     join(others, ", "));
}

/// The cells that no check has covered, and faults outside any cell.
void add_unchecked(GoldenReport& report, const Results& results, const std::set<CellKey>& checked) {
  std::vector<std::string> without_golden;
  for (const CellResult& cell : results.cells) {
    if (checked.contains(key_of(cell)) || cell.status == Status::skipped) {
      continue;
    }
    if (detail::is_timed(cell)) {
      without_golden.push_back(fmt::format("{} on {}", cell.backend, cell.workload));
    } else {
      report.checks.push_back({.workload = cell.workload,
                               .backend = cell.backend,
                               .metric = "status",
                               .message = status_fault(cell)});
    }
  }
  if (!without_golden.empty()) {
    report.notes.push_back(fmt::format("No golden, so not checked ({}): {}",
                                       format_count(std::ssize(without_golden), "cell"),
                                       shorten(printable(join(without_golden, ", ")), 400)));
  }
  for (const std::string& error : results.errors) {
    report.checks.push_back({.metric = "status", .message = "the run had an error: " + error});
  }
  if (!results.complete) {
    report.checks.push_back({.metric = "status", .message = "the run is not complete"});
  }
}

/// A null stays, since it is how an entry turns one check off.
void store_golden(Json& entry, const char* key, const Json& value) {
  if (entry.contains(key) && entry[key].is_null()) {
    return;
  }
  if (value.is_null()) {
    entry.erase(key);
  } else {
    entry[key] = value;
  }
}

void store_cell(Json& entry, const CellResult& cell, const std::string& machine) {
  const bool holds_mean = entry.value("statistic", "median") == "mean";
  const auto time = golden_time(cell, holds_mean);
  store_golden(entry, "time_ms", time ? Json(*time * 1000) : Json());
  const bool limits_median = !holds_mean && entry.value("time_ms", Json()) > 0;
  store_golden(entry, "mean_over_median",
               limits_median && !cell.samples_s.empty()
                   ? Json(std::max(1.0, std::ceil(100 * mean(cell.samples_s) / *time) / 100))
                   : Json());
  for (const char* metric : kGoldenCounts) {
    const double count = std::ceil(cell.metric(metric).value_or(-1));
    store_golden(entry, metric,
                 count >= 0 && count < 1e18 ? Json(static_cast<std::int64_t>(count)) : Json());
  }
  store_golden(entry, "outputs", cell.outputs.empty() ? Json() : to_json(cell.outputs));
  store_golden(entry, "outputs_from", rest_on_near_ties(cell.outputs) ? Json(machine) : Json());
}

void store_identity(Json& entry, const Params& identity) {
  Json stored = to_json(identity);
  const Json before = entry.value("identity", Json::object());
  for (const auto& [name, value] : before.get_ref<const Json::object_t&>()) {
    if (value.is_null()) {
      stored[name] = nullptr;
    }
  }
  store_golden(entry, "identity", identity.empty() ? Json() : stored);
}

void require_tolerance(const GoldenOptions& options) {
  if (!std::isfinite(options.tolerance) || options.tolerance < 1) {
    throw InputError(
        fmt::format("the tolerance is {}, but must be a multiplier of at least 1, such as 1.1",
                    options.tolerance));
  }
}

}  // namespace
}  // namespace detail

bool GoldenReport::passed() const {
  return !checks.empty() && std::ranges::all_of(checks, &GoldenCheck::passed);
}

std::vector<std::string> GoldenReport::failures() const {
  std::vector<std::string> lines;
  for (const GoldenCheck& check : checks) {
    if (!check.passed) {
      lines.push_back(printable(check.workload.empty() && check.backend.empty()
                                    ? check.message
                                    : fmt::format("{} on {}: {}: {}", check.backend, check.workload,
                                                  check.metric, check.message)));
    }
  }
  return lines;
}

GoldenReport check_golden(const Results& results, const std::filesystem::path& file,
                          const GoldenOptions& options) {
  using namespace detail;
  require_tolerance(options);
  bool is_iree = false;
  const Json devices = read_golden_file(file, [&](const Json& iree) {
    is_iree = true;
    return Json{
        {golden_device(results, options),
         Json::array({iree_golden_entry(iree, results, options.device_key, file.string())})}};
  })["devices"];
  GoldenReport report{.study = results.study, .device = golden_device(results, options)};
  std::map<CellKey, const CellResult*> cells;
  std::set<std::string> counted;
  for (const CellResult& cell : results.cells) {
    cells[key_of(cell)] = &cell;
    if (const auto note = cell.notes.find("dispatch"); note != cell.notes.end()) {
      counted.insert(note->second);
    }
  }
  std::set<CellKey> checked;
  bool lacks_identity = false;
  bool lacks_time = false;
  bool lacks_outputs = false;
  for (const Json& entry : devices.value(report.device, Json::array())) {
    lacks_time = lacks_time || entry.value("time_ms", Json(0)).is_null();
    const CellKey key = key_of(entry);
    const CellResult* cell = cells[key];
    const bool is_ok = cell != nullptr && detail::is_timed(*cell);
    if (is_ok) {
      const Params identity = gate_identity(results, *cell);
      if (identity.empty() || !entry.contains("identity")) {
        lacks_identity = true;
      } else if (std::optional<GoldenCheck> fault = identity_fault(entry, identity)) {
        checked.insert(key);
        report.checks.push_back(std::move(*fault));
        continue;
      }
    }
    for (GoldenCheck& check : evaluate_entry(entry, cell, options)) {
      checked.insert(key);
      report.checks.push_back(std::move(check));
    }
    if (entry.value("outputs", Json()).is_null()) {
      lacks_outputs = lacks_outputs || (cell != nullptr && !cell->outputs.empty());
    } else if (!is_ok) {
      if (checked.insert(key).second) {
        report.checks.push_back(evaluate(key, cell, "outputs", 0, 1));
      }
    } else if (auto check = check_outputs(entry, *cell, rounding_machine(results))) {
      checked.insert(key);
      report.checks.push_back(std::move(*check));
    } else {
      report.notes.push_back(printable(fmt::format(
          "The outputs of {} on {} differ, but cannot be judged: the golden is from another "
          "machine, and in half precision rounding can pick other tokens.",
          key.second, key.first)));
    }
  }
  if (report.checks.empty()) {
    report.checks.push_back(
        {.metric = "status", .message = nothing_for_device(devices, report.device, file)});
  }
  add_unchecked(report, results, checked);
  if (is_iree) {
    report.notes.emplace_back(
        "IREE's goldens record no identity, so nothing shows that they are of this run's work.");
  } else if (lacks_identity) {
    report.notes.emplace_back(
        "Some goldens or results record no identity, so nothing shows that they are of the same "
        "work. --update on a new run records it.");
  }
  if (!std::ranges::all_of(results.cells, is_checked)) {
    report.notes.emplace_back("Some outputs were not checked, so a cell that passes may be wrong.");
  }
  if (lacks_time) {
    report.notes.emplace_back("Time is not checked where \"time_ms\" is null.");
  }
  if (lacks_outputs && !is_iree) {
    report.notes.emplace_back(
        "Outputs are not checked where a golden has no \"outputs\". --update adds them.");
  }
  const auto started = parse_integer(results.environment.get("timestamp", ""));
  if (started && *started > 0 && *started < 100'000'000'000) {
    report.notes.push_back(fmt::format("The results are from {:%F %T} UTC.",
                                       std::chrono::sys_seconds(std::chrono::seconds(*started))));
  }
  if (!counted.empty()) {
    report.notes.push_back(
        fmt::format("Dispatches are {}.", join({counted.begin(), counted.end()}, ", or ")));
  }
  return report;
}

void update_golden(const Results& results, const std::filesystem::path& file,
                   const GoldenOptions& options) {
  using namespace detail;
  require_tolerance(options);
  Json document = fs::exists(file) ? read_golden_file(file)
                                   : Json{{"format", kGoldenFormat}, {"devices", Json::object()}};
  if (results.exit_status() != 0) {
    GoldenReport faults;
    add_unchecked(faults, results, {});
    throw Error(fmt::format("{} was not updated, because the run did not succeed: {}",
                            file.string(),
                            faults.checks.empty() ? "no cell is ok" : faults.failures().front()));
  }
  Json& entries = document["devices"][golden_device(results, options)];
  std::map<CellKey, std::size_t> places;
  for (const Json& entry : entries) {
    places.emplace(key_of(entry), places.size());
  }
  for (const CellResult& cell : results.cells) {
    if (!detail::is_timed(cell)) {
      continue;
    }
    const auto [place, is_new] = places.try_emplace(key_of(cell), entries.size());
    if (is_new) {
      entries.push_back({{"workload", place->first.first}, {"backend", place->first.second}});
    }
    Json& entry = entries[place->second];
    if (options.mean) {
      entry["statistic"] = "mean";
    }
    if (options.no_time) {
      entry["time_ms"] = nullptr;
    }
    if (options.tolerance != GoldenOptions().tolerance && !entry.contains("time_tolerance")) {
      entry["time_tolerance"] = options.tolerance;
    }
    store_cell(entry, cell, rounding_machine(results));
    store_identity(entry, gate_identity(results, cell));
  }
  write_file(file, dump_json(document, 2) + '\n');
}

}  // namespace torchlap
