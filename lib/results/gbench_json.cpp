#include "results/gbench_json.hpp"

#include <fmt/format.h>

#include <map>

#include <fmt/chrono.h>
#include "core/in_order.hpp"
#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

double real_seconds(const Json& run) {
  const std::map<std::string, double> units{{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  const std::string unit = run.value("time_unit", "ns");
  const double time = run.at("real_time");
  if (!units.contains(unit) || time < 0) {
    throw InputError(fmt::format("{} {} is not a time", time, unit));
  }
  return time * units.at(unit);
}

struct StoredBenchmark {
  CellResult cell{.status = Status::ok};
  /// Stands in for the repetitions where only aggregates were written.
  std::optional<double> aggregate;
};

void add_gbench_run(StoredBenchmark& benchmark, const Json& run, const std::string& aggregate) {
  CellResult& cell = benchmark.cell;
  if (run.value("error_occurred", false)) {
    cell.status = Status::failed;
    cell.reason = run.value("error_message", "");
  } else if (run.value("skipped", false)) {
    cell.status = Status::skipped;
    cell.reason = run.value("skip_message", "");
  } else if (aggregate.empty()) {
    cell.samples_s.push_back(real_seconds(run));
  } else if (aggregate == "median" || !benchmark.aggregate) {
    benchmark.aggregate = real_seconds(run);
  }
}

}  // namespace

Results results_from_gbench(const Json& document, const std::string& source) {
  Results results{.study = "Google Benchmark", .complete = true};
  results.environment = reading_json(
      source, [&] { return params_from_json(document.value("context", Json::object())); });
  InOrder<std::string, StoredBenchmark> benchmarks;
  const Json& runs = document.at("benchmarks");
  if (!runs.is_array()) {
    throw InputError(source + ": \"benchmarks\" must be a list");
  }
  for (std::size_t i = 0; i < runs.size(); ++i) {
    try {
      const Json& run = runs[i];
      const std::string aggregate = run.value("aggregate_name", "");
      if (!aggregate.empty() && aggregate != "median" && aggregate != "mean") {
        continue;  // a spread, or a fitted complexity
      }
      const std::string name = run.at(run.contains("run_name") ? "run_name" : "name");
      add_gbench_run(benchmarks[name], run, aggregate);
    } catch (const std::exception& error) {
      throw InputError(fmt::format("{}: benchmarks[{}]: {}", source, i, json_error_text(error)));
    }
  }
  results.cells.reserve(benchmarks.size());
  for (const auto& [name, benchmark] : benchmarks) {
    CellResult& cell = results.cells.emplace_back(benchmark.cell);
    cell.workload = name;
    if (cell.samples_s.empty() && benchmark.aggregate) {
      cell.samples_s = {*benchmark.aggregate};
    }
  }
  return results;
}

std::string to_gbench_json(const Results& results) {
  constexpr std::int64_t kEndOfYear9999 = 253'402'300'799;
  const Params& environment = results.environment;
  const auto start = std::chrono::sys_seconds(std::chrono::seconds(std::clamp<std::int64_t>(
      parse_integer(environment.get("timestamp", "")).value_or(0), 0, kEndOfYear9999)));
  // own_files.cpp knows the file by its first key.
  Json document = {{"context",
                    {{"torchlap", environment.get("torchlap", "")},
                     {"date", fmt::format("{:%FT%T}+00:00", start)},
                     {"executable", results.study},
                     {"num_cpus", parse_integer(environment.get("cpu_cores", "")).value_or(1)},
                     {"mhz_per_cpu", 0},
                     {"cpu_scaling_enabled", false},
                     {"caches", Json::array()},
                     {"library_build_type", "release"},
                     {"device_name", environment.get("device_name", "")},
                     {"commit", environment.get("commit", "")}}},
                   {"benchmarks", Json::array()}};
  Json& benchmarks = document["benchmarks"];
  for (const CellResult& cell : results.cells) {
    // A tracker would chart a failed cell's time of 0 as a gain.
    if (const auto seconds = cell.metric("median_time"); seconds && cell.status == Status::ok) {
      const std::string name = fmt::format("{}/{}", cell.workload, cell.backend);
      benchmarks.push_back({{"name", name},
                            {"family_index", benchmarks.size()},
                            {"per_family_instance_index", 0},
                            {"run_name", name},
                            {"run_type", "iteration"},
                            {"repetitions", 1},
                            {"repetition_index", 0},
                            {"threads", 1},
                            {"iterations", cell.samples_s.size()},
                            {"real_time", *seconds * 1e9},
                            {"cpu_time", cell.metric("host_time").value_or(*seconds) * 1e9},
                            {"time_unit", "ns"}});
    }
  }
  return dump_json(document, 1) + "\n";
}

}  // namespace torchlap::detail
