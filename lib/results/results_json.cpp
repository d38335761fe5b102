#include "results/results_json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/files.hpp"
#include "results/breakdown_json.hpp"
#include "results/finding.hpp"
#include "results/fingerprints.hpp"
#include "results/paired_calls_json.hpp"
#include "results/quality.hpp"
#include "results/secrets.hpp"
#include "results/shards.hpp"

namespace torchlap {
namespace detail {
namespace {

using Strings = std::vector<std::string>;

/// Thirty years. Below it, no sum or ratio of times overflows.
constexpr double kMaxSampleSeconds = 1e9;

/// Each of these flags is stored only if it is true.
constexpr std::array<std::pair<const char*, bool CellResult::*>, 8> kCellFlags{
    {{"kernel_alone", &CellResult::kernel_alone},
     {"constant_inputs", &CellResult::constant_inputs},
     {"without_launch_gaps", &CellResult::without_launch_gaps},
     {"second_copy", &CellResult::second_copy},
     {"differs", &CellResult::differs},
     {"coarser", &CellResult::coarser},
     {"no_outputs", &CellResult::no_outputs},
     {"constant_outputs", &CellResult::constant_outputs}}};

std::vector<std::int64_t> counts_at(const Json& object, const char* key) {
  const Json list = object.value(key, Json::array());
  std::vector<std::int64_t> counts;
  counts.reserve(list.size());
  for (const Json& count : list.get_ref<const Json::array_t&>()) {
    counts.push_back(json_count(count, key));
  }
  return counts;
}

/// `last` is the enumeration's last value.
template <class Enum>
Enum enum_named(const std::string& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) {
      return static_cast<Enum>(i);
    }
  }
  throw InputError(fmt::format("'{}' is not a known value", name));
}

/// Reads each element of an array, and says which one is at fault.
template <class Read>
auto read_each(const Json& array, const std::string& place, const Read& read) {
  if (!array.is_array()) {
    throw InputError(place + " must be a list");
  }
  std::vector<decltype(read(array))> items;
  for (const Json& element : array) {
    try {
      items.push_back(read(element));
    } catch (const std::exception& error) {
      throw InputError(fmt::format("{}[{}]: {}", place, items.size(), json_error_text(error)));
    }
  }
  return items;
}

void add_warnings(Json& object, const std::vector<Warning>& warnings) {
  object["warnings"] = Strings(warnings.begin(), warnings.end());
  for (const Warning& warning : warnings) {
    object["warning_kinds"].push_back(warning.kind);
  }
}

std::vector<Warning> warnings_in(const Json& object) {
  const Strings kinds = object.value("warning_kinds", Strings());
  std::vector<Warning> warnings;
  for (const std::string& text : object.value("warnings", Strings())) {
    // Releases up to 0.2 told a kind by the words before the first figure or colon. Those may hold
    // the start of a secret, hence the hash.
    const std::string words = text.substr(0, text.find_first_of(":0123456789"));
    warnings.emplace_back(text, warnings.size() < kinds.size()
                                    ? kinds[warnings.size()]
                                    : std::to_string(stable_hash(words)));
  }
  return warnings;
}

Json stages_to_json(const std::vector<StageTime>& stages) {
  Json array = Json::array();
  for (const StageTime& stage : stages) {
    array.push_back({{"name", stage.name}, {"seconds", stage.seconds}, {"count", stage.count}});
  }
  return array;
}

Json point_to_json(const AxisPoint& point) {
  return {{"workload", point.workload}, {"values", to_json(point.values)}};
}

std::optional<AxisPoint> point_in(const Json& object) {
  if (!object.contains("point")) {
    return std::nullopt;
  }
  const Json& point = object["point"];
  return AxisPoint{point.at("workload").get<std::string>(), params_from_json(point.at("values"))};
}

std::vector<StageTime> stages_from_json(const Json& array) {
  return read_each(array, "stages", [](const Json& stage) {
    return StageTime{stage.at("name"), stage.at("seconds"), stage.value("count", 1.0)};
  });
}

Json choices_to_json(const Results& results) {
  Json::object_t choices;
  const std::set<std::string> wrong = barred_backends(results);
  for (const WorkloadView& workload : by_workload(results)) {
    const std::optional<std::string> backend = choice_on(&workload, results, wrong);
    // Inserting by key would search all the earlier keys.
    choices.emplace_back(workload.name, backend ? Json(*backend) : Json());
  }
  return choices;
}

/// For files up to release 0.2, which have no "compares_builds".
bool looks_like_builds(const Results& results) {
  const bool apart = results.sweep && !results.paired;
  return (apart || results.environment.get("isolation", "") == "build") &&
         results.cells.size() >= 2 && results.cells.front().backend == "old" &&
         results.cells.back().backend == "new" &&
         std::ranges::all_of(results.cells, [](const CellResult& cell) {
           return cell.backend == "old" || cell.backend == "new";
         });
}

/// For files up to release 0.2, which have no "killed". What follows a semicolon in the reason is
/// the worker's own output.
bool looks_killed(const CellResult& cell) {
  const std::string reason = cell.reason.substr(0, cell.reason.find(';'));
  return cell.status == Status::crashed &&
         std::ranges::any_of(std::array{1, 2, 9, 15}, [&](int number) {
           return reason.find(fmt::format("signal {} (", number)) != std::string::npos;
         });
}

Json comparison_to_json(const Comparison& c) {
  Json object = {{"workload", c.workload},
                 {"baseline", c.baseline},
                 {"backend", c.backend},
                 {"paired", c.paired},
                 {"pairing", to_string(c.pairing)},
                 {"speedup", c.speedup},
                 {"interval", to_json(c.interval)},
                 {"verdict", to_string(c.verdict)},
                 {"total_ratio", c.total_ratio},
                 {"observations", c.observations}};
  add_warnings(object, c.warnings);
  for (const PartCost& cost : c.parts) {
    object["parts"].push_back(
        {{"part", cost.part}, {"extra", cost.extra}, {"interval", to_json(cost.interval)}});
  }
  if (c.budget_needed_s) {
    object["budget_needed_s"] = *c.budget_needed_s;
  }
  if (c.unexplained) {
    object["differences"] = to_json(c.differences);
    object["unexplained"] = *c.unexplained;
  }
  return object;
}

Comparison comparison_from_json(const Json& object) {
  const double speedup = object.at("speedup");
  if (speedup <= 0) {
    throw InputError("\"speedup\" must be above 0");
  }
  return {.workload = object.at("workload"),
          .baseline = object.at("baseline"),
          .backend = object.at("backend"),
          .paired = object.value("paired", true),
          .speedup = speedup,
          .interval = interval_from_json(object.at("interval")),
          .verdict = enum_named(object.at("verdict"), Verdict::unresolved),
          .total_ratio = object.value("total_ratio", speedup),
          .observations = json_count(object.value("observations", Json(0)), "observations"),
          .warnings = warnings_in(object),
          .pairing = pairing_named(object.value("pairing", "runs")),
          .parts = read_each(object.value("parts", Json::array()), "parts",
                             [](const Json& cost) {
                               return PartCost{cost.at("part"), cost.at("extra"),
                                               interval_from_json(cost.at("interval"))};
                             }),
          .budget_needed_s = unless_null(object.value("budget_needed_s", Json())),
          .differences = differences_from_json(object.value("differences", Json::array())),
          .unexplained = unless_null(object.value("unexplained", Json()))};
}

}  // namespace

Json to_json(const std::map<std::string, Metric>& metrics) {
  Json object = Json::object();
  for (const auto& [name, metric] : metrics) {
    if (std::isfinite(metric.value)) {
      object[name] = {
          {"value", metric.value}, {"unit", metric.unit}, {"better", to_string(metric.better)}};
    }
  }
  return object;
}

Json to_json(const CellResult& cell) {
  Json object = {{"workload", cell.workload},
                 {"backend", cell.backend},
                 {"params", to_json(cell.params)},
                 {"status", to_string(cell.status)},
                 {"reason", cell.reason},
                 {"metrics", to_json(cell.metrics)},
                 {"stages", stages_to_json(cell.stages)},
                 {"notes", cell.notes},
                 {"samples_s", cell.samples_s},
                 {"rounds", cell.rounds}};
  add_warnings(object, cell.warnings);
  if (!cell.launches.empty()) {
    object["launches"] = cell.launches;
  }
  if (!cell.kernel.empty()) {
    object["kernel"] = cell.kernel;
  }
  for (const auto& [key, flag] : kCellFlags) {
    if (cell.*flag) {
      object[key] = true;
    }
  }
  if (cell.status == Status::crashed) {
    object["killed"] = cell.killed;
  }
  if (cell.paired_calls) {
    object["paired_calls"] = paired_calls_to_json(*cell.paired_calls);
  }
  if (!cell.identity.empty()) {
    object["identity"] = to_json(cell.identity);
  }
  if (cell.point) {
    object["point"] = point_to_json(*cell.point);
  }
  for (const Excerpt& one : cell.excerpts) {
    object["excerpts"].push_back({{"output", one.output},
                                  {"is_image", one.is_image},
                                  {"shared", one.shared},
                                  {"baseline", one.baseline},
                                  {"own", one.own}});
  }
  for (const LayerError& layer : cell.layers) {
    object["layers"].push_back(
        {{"layer", layer.layer}, {"error", layer.error}, {"limit", layer.limit}});
  }
  if (!cell.breakdown.empty()) {
    object["breakdown"] = to_json(cell.breakdown);
  }
  if (cell.explanation) {
    object["explanation"] = {{"baseline", cell.explanation->baseline},
                             {"differences", to_json(cell.explanation->differences)}};
  }
  if (!cell.packages.empty()) {
    object["packages"] = cell.packages;
  }
  if (!cell.outputs.empty()) {
    object["outputs"] = to_json(cell.outputs);
  }
  return object;
}

Json to_json(const Results& results) {
  Json document = {
      {"format", kResultsFormat},
      {"study", results.study},
      {"complete", results.complete},
      {"shard", is_sharded(results) ? Json(results.environment.get("shard", "")) : Json()},
      {"environment", to_json(results.environment)},
      {"identity", to_json(results.identity)},
      {"load_s", or_null(results.load_s)},
      {"paired", results.paired},
      {"sweep", results.sweep},
      {"compares_builds", results.compares_builds},
      {"quality", results.quality},
      {"choices", choices_to_json(results)},
      {"planned_comparisons", results.planned_comparisons},
      {"warnings", results.warnings},
      {"errors", results.errors},
      {"columns", Json::array()},
      {"comparisons", Json::array()},
      {"cells", Json::array()}};
  for (const Column& column : results.columns) {
    document["columns"].push_back({{"metric", column.metric}, {"title", column.title}});
  }
  for (const Comparison& comparison : results.comparisons) {
    document["comparisons"].push_back(comparison_to_json(comparison));
  }
  for (const CellResult& cell : results.cells) {
    document["cells"].push_back(to_json(cell));
  }
  return document;
}

Pairing pairing_named(const std::string& name) { return enum_named(name, Pairing::calls); }

std::map<std::string, Metric> metrics_from_json(const Json& object) {
  std::map<std::string, Metric> metrics;
  for (const auto& [name, metric] : object.get_ref<const Json::object_t&>()) {
    metrics[name] = {metric.at("value"), metric.value("unit", ""),
                     enum_named(metric.value("better", "neither"), Better::neither)};
  }
  return metrics;
}

CellResult cell_from_json(const Json& object) {
  CellResult cell{.workload = object.at("workload"),
                  .backend = object.at("backend"),
                  .params = params_from_json(object.value("params", Json::object())),
                  .status = enum_named(object.at("status"), Status::too_lossy),
                  .reason = object.value("reason", ""),
                  .samples_s = object.value("samples_s", std::vector<double>()),
                  .rounds = counts_at(object, "rounds"),
                  .launches = counts_at(object, "launches"),
                  .metrics = metrics_from_json(object.value("metrics", Json::object())),
                  .stages = stages_from_json(object.value("stages", Json::array())),
                  .notes = object.value("notes", std::map<std::string, std::string>()),
                  .warnings = warnings_in(object),
                  .kernel = object.value("kernel", ""),
                  .identity = params_from_json(object.value("identity", Json::object()))};
  cell.point = point_in(object);
  cell.excerpts =
      read_each(object.value("excerpts", Json::array()), "excerpts", [](const Json& one) {
        return Excerpt{one.at("output"), one.at("is_image"), one.at("shared"), one.at("baseline"),
                       one.at("own")};
      });
  cell.layers = read_each(object.value("layers", Json::array()), "layers", [](const Json& layer) {
    return LayerError{layer.at("layer"), layer.at("error"), layer.at("limit")};
  });
  cell.breakdown = breakdown_from_json(object.value("breakdown", Json::array()));
  if (object.contains("explanation")) {
    cell.explanation = {object["explanation"].at("baseline"),
                        differences_from_json(object["explanation"].at("differences"))};
  }
  cell.packages = object.value("packages", std::map<std::string, std::string>());
  cell.outputs = fingerprints_from_json(object.value("outputs", Json::object()));
  for (const auto& [key, flag] : kCellFlags) {
    cell.*flag = object.value(key, false);
  }
  cell.killed = object.value("killed", looks_killed(cell));
  if (object.contains("paired_calls")) {
    cell.paired_calls = paired_calls_from_json(object["paired_calls"]);
  }
  if (cell.rounds.size() != cell.samples_s.size() ||
      (!cell.launches.empty() && cell.launches.size() != cell.samples_s.size())) {
    throw InputError(R"("rounds" and "launches" must have one entry for each of "samples_s")");
  }
  if (std::ranges::any_of(cell.samples_s, [](double seconds) { return seconds < 0; })) {
    throw InputError("\"samples_s\" holds a negative time");
  }
  if (std::ranges::any_of(cell.samples_s,
                          [](double seconds) { return seconds > kMaxSampleSeconds; })) {
    throw InputError(
        fmt::format("\"samples_s\" holds a time above {:g} seconds", kMaxSampleSeconds));
  }
  return cell;
}

void add_error_if_stale(Results& results, const fs::path& file) {
  const fs::path mark = file.parent_path() / kStaleMark;
  if (std::error_code absent; file.filename() == "results.json" && fs::exists(mark, absent)) {
    results.errors.push_back(fmt::format(
        "these results are stale: a later run into their folder failed to start, or has not "
        "started yet. To use them all the same, delete {}",
        mark.string()));
  }
}

Results results_from_json(const Json& document, const std::string& source) {
  require_format(document, kResultsFormat, source, "results");
  Results results = reading_json(source, [&] {
    Results read{
        .study = document.at("study"),
        .complete = document.at("complete"),
        .environment = params_from_json(document.value("environment", Json::object())),
        .load_s = unless_null(document.value("load_s", Json())),
        .columns = read_each(document.value("columns", Json::array()), source + ": columns",
                             [](const Json& c) { return Column{c.at("metric"), c.at("title")}; }),
        .cells = read_each(document.at("cells"), source + ": cells", cell_from_json),
        .comparisons = read_each(document.value("comparisons", Json::array()),
                                 source + ": comparisons", comparison_from_json),
        .warnings = document.value("warnings", Strings()),
        .errors = document.value("errors", Strings()),
        // Release 0.1 laid results out by their study's name.
        .sweep = document.value("sweep",
                                document["study"] == "kernels" || document["study"] == "compare"),
        .identity = params_from_json(document.value("identity", Json::object()))};
    read.paired =
        document.value("paired", std::ranges::all_of(read.comparisons, &Comparison::paired));
    read.quality = document.value("quality", "");
    require_valid_quality(read.quality);
    read.compares_builds = document.value("compares_builds", looks_like_builds(read));
    read.planned_comparisons = std::max<std::int64_t>(
        json_count(document.value("planned_comparisons", Json(read.comparisons.size())),
                   "planned_comparisons"),
        1);
    return read;
  });
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (const CellResult& cell : results.cells) {
    if (!seen.emplace(cell.workload, cell.backend).second) {
      throw InputError(fmt::format("{}: backend '{}' appears twice on workload '{}'", source,
                                   without_secrets(cell.backend), cell.workload));
    }
  }
  hide_secrets(results, {});  // earlier releases stored them
  return results;
}

}  // namespace detail

std::string to_json(const Results& results) {
  return detail::dump_json(detail::to_json(results), 1) + "\n";
}

Results read_results(const std::filesystem::path& path) {
  Results results = detail::results_from_json(detail::read_json(path), path.string());
  detail::add_error_if_stale(results, path);
  return results;
}

void write_results(const Results& results, const std::filesystem::path& path) {
  detail::write_file(path, to_json(results));
}

}  // namespace torchlap
