#include <fmt/format.h>

#include <algorithm>

#include "report/own_files.hpp"
#include "results/analysis.hpp"
#include "results/identity.hpp"
#include "results/quality.hpp"
#include "results/slowdown.hpp"
#include "workers/compare_builds.hpp"
#include "workers/interrupt.hpp"
#include "workers/separate_workers.hpp"

namespace torchlap {
namespace detail {
namespace {

/// From a workload of the comparison to a cell of one build.
using BuildCells = std::map<std::string, std::pair<std::string, std::string>>;

/// A worker that knows its cells by the build's own names.
class BuildWorker : public WorkerRunner {
 public:
  BuildWorker(WorkerOptions options, const BuildCells& cells)
      : WorkerRunner(std::move(options)), cells_(cells) {}

  Json exchange(const Json& request) override {
    const Json& named = request.contains("cell") ? request["cell"] : request;
    if (!named.contains("workload")) {
      return WorkerRunner::exchange(request);
    }
    const std::string workload = named["workload"];
    const std::string build =
        (request.contains("slots") ? request["slots"].at(0) : named).at("backend");
    const auto cell = cells_.find(workload);
    if (cell == cells_.end()) {
      return Prepared{.cell = {.workload = workload,
                               .backend = build,
                               .status = Status::skipped,
                               .reason = "this build has no such cell"}};
    }
    Json reply = WorkerRunner::exchange(renamed(request, cell->second.first, cell->second.second));
    if (reply.contains("error")) {
      reply["backend"] = build;
    }
    if (reply.contains("cell") &&
        reply["cell"].value("notes", Json()).contains("checked_against")) {
      reply["cell"]["notes"]["checked_against"] = "old";
    }
    return reply.contains("cell") ? renamed(std::move(reply), workload, build) : reply;
  }

 private:
  static Json renamed(Json message, const std::string& workload, const std::string& backend) {
    Json& named = message.contains("cell") ? message["cell"] : message;
    named["workload"] = workload;
    named["backend"] = backend;
    if (message.contains("slots")) {
      for (Json& slot : message["slots"]) {
        slot["backend"] = backend;
      }
    }
    return message;
  }

  const BuildCells& cells_;
};

/// The check allows for the rounding of the coarser build, so that a change of dtype would pass it.
void require_same_dtype(std::span<CellResult> cells) {
  CellResult& after = cells.back();
  const std::string was = cells.front().identity.get("dtype", "");
  const std::string is = after.identity.get("dtype", "");
  if (cells.front().status != Status::ok || after.status != Status::ok || !is_checked(after) ||
      was.empty() || is.empty() || was == is) {
    return;
  }
  after.status = Status::wrong;
  after.reason = fmt::format("it computes in {}, and the old build in {}", is, was);
  if (const std::optional<double> error = after.metric("error")) {
    after.reason += fmt::format("; its relative error is {:.2g}%", 100 * *error);
  }
}

}  // namespace
}  // namespace detail

Results compare_builds(const BuildComparison& comparison) {
  using namespace detail;
  const InterruptWatch interrupts;
  claim_log(comparison.log);
  const auto log = std::make_shared<WorkerLog>(comparison.log, false, false);
  const auto code = std::make_shared<CodeRecord>();
  const auto options_for = [&](const std::string& build) {
    const fs::path& path = build == "old" ? comparison.old_executable : comparison.new_executable;
    WorkerOptions options{{fs::exists(path) ? path : find_program(path).value_or(path), {path}},
                          comparison.timeout,
                          log,
                          InterruptWatch::throw_if_received,
                          code};
    std::ranges::copy(comparison.arguments, std::back_inserter(options.command.arguments));
    return options;
  };

  Plan plan{.backends = {{.name = "old"}, {.name = "new"}}};
  std::map<std::string, BuildCells> cells;
  for (const char* build : {"old", "new"}) {
    const Plan own = WorkerRunner(options_for(build)).describe();
    log->secrets().add(own.secrets());
    plan.study = own.study;
    plan.columns = own.columns;
    plan.sweep = own.sweep;
    plan.warnings = own.warnings;
    plan.settings = {.budget = own.settings.budget,
                     .rounds = own.settings.rounds,
                     .min_warm_up = own.settings.min_warm_up,
                     .seed = own.settings.seed,
                     .default_budget = own.settings.default_budget,
                     // Only limits accept a build that differs from the old one.
                     .quality = own.settings.quality == kMeasureQuality ? "" : own.settings.quality,
                     .explain = own.settings.explain};
    for (const WorkloadPlan& workload : own.workloads) {
      for (const BackendPlan& backend : own.backends) {
        const std::string name =
            backend.name == "default"
                ? workload.name
                : fmt::format("{}/{}", workload.name, without_secrets(backend.name));
        if (!cells["old"].contains(name)) {
          plan.workloads.push_back({name, workload.params});
        }
        cells[build][name] = {workload.name, backend.name};
      }
    }
  }

  SeparateWorkers placement(
      {.backends = {"old", "new"},
       .make_worker =
           [&](const std::string& build) {
             return std::make_unique<BuildWorker>(options_for(build), cells[build]);
           },
       .side_by_side = !comparison.one_at_a_time,
       .max_launches = comparison.max_launches,
       .is_decided =
           [&](const Comparison& c) {
             return judge_slowdown(c, comparison.threshold) != Slowdown::unresolved;
           },
       .judge = require_same_dtype,
       .keeps_partial_cells = true,
       .needs_explaining =
           [&](const Comparison& c) {
             return judge_slowdown(c, comparison.threshold) == Slowdown::shown;
           }});
  Results results = run_schedule(
      plan, placement,
      {.reporters = comparison.reporters,
       .stop_requested = [] { return InterruptWatch::received != 0; },
       .environment = describe_checkout().update({{"isolation", "build"},
                                                  {"old", comparison.old_executable.string()},
                                                  {"new", comparison.new_executable.string()},
                                                  {kGateKey, 100 * comparison.threshold}}),
       .compares_builds = true});
  InterruptWatch::throw_if_received();
  return results;
}

}  // namespace torchlap
