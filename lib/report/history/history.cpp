#include "torchlap/report/history.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <ctime>
#include <unordered_set>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "report/history/history_charts.hpp"
#include "report/history/history_csv.hpp"
#include "results/analysis.hpp"
#include "results/foreign_json.hpp"
#include "results/statistics.hpp"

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
          {"study", results.study}};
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

/// Runs `read`, and adds to its InputError what became of the file.
template <class Read>
auto leaving_damage(std::string_view consequence, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}. The file is left as it is, and {}", error.what(), consequence));
  }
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
    const fs::path csv = folder_ / "inference_metrics.csv";
    Json history =
        leaving_damage("this run was not added to the history", [&] { return read_history(json); });
    Json& runs = history["runs"];
    add_records(runs, results);
    write_file(json, dump_json(history, 1) + '\n');
    const HistoryCharts charts = history_charts(runs);
    save_chart(charts.comparison, folder_, "optimization_comparison");
    save_chart(charts.trend, folder_, "performance_over_time");
    write_file(csv, leaving_damage("this run was added to the JSON alone", [&] {
                 return extend_history_csv(fs::exists(csv) ? read_bytes(csv) : "", csv.string(),
                                           runs);
               }));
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
