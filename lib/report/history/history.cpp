#include "torchlap/report/history.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <ctime>
#include <iostream>
#include <unordered_set>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "report/history/history_charts.hpp"
#include "report/history/history_csv.hpp"
#include "report/own_files.hpp"
#include "results/analysis.hpp"
#include "results/identity.hpp"
#include "results/statistics.hpp"
#include "torchlap/core/text.hpp"

namespace torchlap {
namespace detail {
namespace {

constexpr int kHistoryFormat = 1;
constexpr double kBytesPerMb = 1024.0 * 1024;

/// Held from reading to writing. It is a file of its own, because the others are replaced.
Descriptor lock_history(const fs::path& folder) {
  std::error_code ignored;  // open() reports the cause
  fs::create_directories(folder, ignored);
  const fs::path path = folder / ".inference_metrics.lock";
  Descriptor lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  while (!lock || ::flock(lock.get(), LOCK_EX) != 0) {
    if (!lock || errno != EINTR) {
      throw Error(fmt::format("cannot lock {}: {}", path.string(), last_system_error()));
    }
  }
  return lock;
}

Json read_history(const fs::path& path) {
  const std::string text = fs::exists(path) ? read_text(path) : "";
  if (trim(text).empty()) {
    return {{"format", kHistoryFormat}, {"runs", Json::array()}};
  }
  Json history = parse_foreign_json(text, path.string());
  // Other tools write this file too, with no format number.
  if (history.contains("format")) {
    require_format(history, kHistoryFormat, path.string(), "history");
  }
  if (!history.contains("runs") || !history["runs"].is_array() ||
      !std::ranges::all_of(history["runs"], [](const Json& run) { return run.is_object(); })) {
    throw InputError(path.string() + ": \"runs\" must be a list of records");
  }
  history["format"] = kHistoryFormat;
  return history;
}

Json number_or_null(std::optional<double> value) {
  return value && std::isfinite(*value) ? Json(*value) : Json();
}

Json count_or_null(std::optional<double> value) {
  return value && std::abs(*value) < 1e15 && *value == std::floor(*value)
             ? Json(static_cast<std::int64_t>(*value))
             : number_or_null(value);
}

/// The letter keeps a spreadsheet from reading the id as a number.
std::string record_id(const Results& results, const CellResult& cell) {
  const Params& environment = results.environment;
  const Json run = environment.contains("run_id")
                       ? Json(environment.get("run_id", ""))
                       : Json::array({to_json(environment), cell.samples_s});
  return fmt::format(
      "r{:016x}",
      stable_hash(dump_json(Json::array({run, results.study, cell.workload, cell.backend}))));
}

/// A digest of the work as the gates compare it. Null for results that record no identity.
Json work_digest(const Results& results, const CellResult& cell) {
  const Params identity = gate_identity(results, cell);
  std::vector<std::string> entries;
  for (const auto& [name, value] : identity.items()) {
    // A gate lets this key differ, since the work that is timed is the same.
    if (name != "check") {
      entries.push_back(dump_json(Json::array({name, identity.get(name, "")})));
    }
  }
  std::ranges::sort(entries);
  return identity.empty() ? Json() : Json(fmt::format("w{:016x}", stable_hash(join(entries, ""))));
}

Json history_record(const Results& results, const CellResult& cell) {
  const auto fact = [&](const char* name) {
    return results.environment.contains(name) ? Json(results.environment.get(name, "")) : Json();
  };
  const double seconds = median(cell.samples_s);
  const auto tokens = cell.metric("tokens");
  const auto peak = cell.metric("peak_memory_bytes");
  const auto note = cell.notes.find("optimized");
  const auto optimized = note == cell.notes.end() ? std::nullopt : parse_bool(note->second);
  return {{"run_name", fmt::format("{}/{}", cell.workload, cell.backend)},
          {"timestamp", count_or_null(parse_real(results.environment.get("timestamp", ""))
                                          .value_or(static_cast<double>(std::time(nullptr))))},
          {"optimized", optimized ? Json(*optimized) : Json()},
          {"prompt_length", count_or_null(cell.metric("prompt_tokens"))},
          {"generated_length", count_or_null(tokens)},
          {"total_time", seconds},
          {"tokens_per_second", number_or_null(cell.metric("tokens_per_second"))},
          {"time_per_token", tokens > 0 ? Json(1000 * seconds / *tokens) : Json()},
          {"memory_used_mb",
           peak ? Json((*peak + cell.metric("weight_bytes").value_or(0)) / kBytesPerMb) : Json()},
          {"gpu_utilization", number_or_null(cell.metric("gpu_utilization"))},
          {"device", fact("device")},
          {"model", fact("model")},
          {"dtype",
           cell.identity.contains("dtype") ? Json(cell.identity.get("dtype", "")) : fact("dtype")},
          {"backend", cell.backend},
          {"id", record_id(results, cell)},
          {"device_name", fact("device_name")},
          {"study", results.study},
          {"identity", work_digest(results, cell)}};
}

void add_records(Json& runs, const Results& results) {
  std::unordered_set<std::string> ids;
  for (const Json& run : runs) {
    if (const auto id = run.find("id"); id != run.end() && id->is_string()) {
      ids.insert(id->get<std::string>());
    }
  }
  for (const CellResult& cell : results.cells) {
    if (is_ranked(cell) && ids.insert(record_id(results, cell)).second) {
      runs.push_back(history_record(results, cell));
    }
  }
}

/// Calls `write` with NAME, NAME-2, NAME-3 and so on, until it finds no one else's file in its way.
template <class Write>
void write_beside_others(const fs::path& folder, const std::string& name,
                         std::string_view extensions, const Write& write) {
  std::string chosen = name;
  for (int number = 2; !write(chosen); ++number) {
    chosen = fmt::format("{}-{}", name, number);
  }
  if (chosen != name) {
    std::cerr << fmt::format(
        "note: {0}{1} was edited or is not torchlap's, and is left as it is; the current one is "
        "{2}{1}\n",
        printable((folder / name).string()), extensions, chosen);
  }
}

bool is_absent(const fs::path& path) { return !fs::exists(fs::symlink_status(path)); }

bool try_to_export(const Json& runs, const fs::path& path) {
  if (!is_absent(path) && !fs::is_regular_file(path)) {
    return false;
  }
  const auto text = export_history_csv(runs, is_absent(path) ? "" : read_bytes(path));
  if (text) {
    write_file(path, *text);
  }
  return text.has_value();
}

bool try_to_draw(const Drawing& chart, const fs::path& folder, const std::string& name) {
  for (const char* extension : {".svg", ".png"}) {
    if (const fs::path file = folder / (name + extension); !is_absent(file) && !is_own_file(file)) {
      return false;
    }
  }
  save_chart(chart, folder, name);
  return true;
}

class HistoryReporter final : public Reporter {
 public:
  explicit HistoryReporter(fs::path folder) : folder_(std::move(folder)) {}

  void end(const Results& results) override {
    if (std::ranges::none_of(results.cells, is_ranked)) {
      return;
    }
    const Descriptor lock = lock_history(folder_);
    const fs::path json = folder_ / "inference_metrics.json";
    Json history;
    try {
      history = read_history(json);
    } catch (const InputError& error) {
      throw InputError(
          fmt::format("{}. The file is left as it is, and this run was not added to the history",
                      error.what()));
    }
    Json& runs = history["runs"];
    add_records(runs, results);
    write_file(json, dump_json(history, 1) + '\n');
    const HistoryCharts charts = history_charts(runs);
    write_beside_others(
        folder_, "optimization_comparison", ".{png,svg}",
        [&](const std::string& name) { return try_to_draw(charts.comparison, folder_, name); });
    write_beside_others(
        folder_, "performance_over_time", ".{png,svg}",
        [&](const std::string& name) { return try_to_draw(charts.trend, folder_, name); });
    write_beside_others(folder_, "inference_metrics", ".csv", [&](const std::string& name) {
      return try_to_export(runs, folder_ / (name + ".csv"));
    });
  }

 private:
  fs::path folder_;
};

}  // namespace
}  // namespace detail

std::shared_ptr<Reporter> history_reporter(std::filesystem::path folder) {
  return std::make_shared<detail::HistoryReporter>(std::move(folder));
}

}  // namespace torchlap
