#include "results/gbench_json.hpp"

#include <fmt/format.h>

#include <map>

#include "core/in_order.hpp"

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

}  // namespace torchlap::detail
