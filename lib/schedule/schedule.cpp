#include "schedule/schedule.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <thread>

#include "core/strings.hpp"
#include "results/identity.hpp"
#include "results/secrets.hpp"

namespace torchlap::detail {
namespace {

/// The parameters that no cell read, among the workloads on which some cell was timed.
std::set<std::string> unread_workload_params(const Plan& plan, const Results& results) {
  std::set<std::string_view> timed;
  std::set<std::string> keys;
  for (const CellResult& cell : results.cells) {
    for (const auto& [key, value] : cell.identity.items()) {
      timed.insert(cell.workload);
      keys.insert(key);
    }
  }
  std::set<std::string> unread;
  for (const WorkloadPlan& workload : plan.workloads) {
    for (const auto& [name, value] : workload.params.items()) {
      if (timed.contains(workload.name) && !keys.contains(fmt::format("{}{}", kParamKey, name))) {
        unread.insert(name);
      }
    }
  }
  return unread;
}

/// Where the cells' identities show that they did not run as the user would think: a parameter that
/// none read, a dtype that none had, or outputs that require gradients.
std::vector<std::string> setup_warnings(const Plan& plan, const Results& results,
                                        const std::string& requested_dtype) {
  std::vector<std::string> warnings;
  for (const std::string& name : unread_workload_params(plan, results)) {
    warnings.push_back(
        fmt::format("the workloads' parameter '{}' had no effect: no timed cell read it", name));
  }
  const std::vector<std::string> dtypes = cell_values(results, "dtype");
  if (!requested_dtype.empty() && !dtypes.empty() &&
      std::ranges::none_of(dtypes, [&](const std::string& dtype) {
        return dtype.starts_with(requested_dtype);  // autocast may follow
      })) {
    warnings.push_back(fmt::format("--dtype {} had no effect: the cells ran in {}", requested_dtype,
                                   fmt::join(dtypes, " and ")));
  }
  std::set<std::string> with_gradients;
  for (const CellResult& cell : results.cells) {
    if (cell.identity.contains("gradients")) {
      with_gradients.insert(cell.backend);
    }
  }
  if (!with_gradients.empty()) {
    warnings.push_back(
        fmt::format("the outputs of {} require gradients, so times and memory include autograd's "
                    "record of the run, which inference does not keep",
                    fmt::join(with_gradients, ", ")));
  }
  return warnings;
}

class StudyRun {
 public:
  StudyRun(const Plan& plan, Placement& placement, const Schedule& schedule)
      : plan_(plan),
        placement_(placement),
        schedule_(schedule),
        width_(std::ssize(plan.backends)),
        random_(plan.settings.seed),
        secrets_(plan.secrets()) {
    results_ = {
        .study = plan.study,
        .paired = placement.paired(),
        .planned_comparisons = std::max<std::int64_t>(1, (width_ - 1) * std::ssize(plan.workloads)),
        .columns = plan.columns,
        .warnings = plan.warnings,
        .sweep = plan.sweep,
        .compares_builds = schedule.compares_builds,
        .quality = plan.settings.quality};
    lay_out_cells();
    hide_secrets(results_, secrets_);
  }

  Results run() {
    const bool profiles = load();
    schedule_.approve(results_);
    to_reporters([&](Reporter& reporter) { reporter.begin(results_); });
    try {
      for (started_ = schedule_.now(); done_ < workloads(); ++done_) {
        measure(cells_of(done_));
      }
      if (profiles) {
        profile();
      }
    } catch (const Stopped&) {
      results_.warnings.emplace_back("the study was stopped before its end");
    } catch (const std::exception& error) {
      results_.errors.emplace_back(error.what());
    }
    results_.complete = !has_partial_cells_ && std::ranges::count(results_.cells, Status::pending,
                                                                  &CellResult::status) == 0;
    analyse(results_);
    warn_of_lost_baseline();
    std::ranges::move(setup_warnings(plan_, results_, schedule_.requested_dtype),
                      std::back_inserter(results_.warnings));
    hide_secrets(results_, secrets_);
    to_reporters([&](Reporter& reporter) { reporter.end(results_); });
    return std::move(results_);
  }

 private:
  std::int64_t workloads() const { return std::ssize(results_.cells) / width_; }
  std::span<CellResult> cells_of(std::int64_t workload) {
    return std::span(results_.cells).subspan(workload * width_, width_);
  }

  void lay_out_cells() {
    std::map<std::pair<std::string_view, std::string_view>, const CellResult*> resumed;
    for (const CellResult& cell : schedule_.resumed) {
      resumed[{cell.workload, cell.backend}] = &cell;
    }
    for (std::int64_t i = schedule_.shard.index; i < std::ssize(plan_.workloads);
         i += schedule_.shard.count) {
      const WorkloadPlan& workload = plan_.workloads[i];
      for (const BackendPlan& backend : plan_.backends) {
        const auto earlier = resumed.find({workload.name, backend.name});
        results_.cells.push_back(
            earlier != resumed.end()
                ? *earlier->second
                : CellResult{.workload = workload.name,
                             .backend = backend.name,
                             .params = Params(workload.params).update(backend.params)});
        results_.cells.back().point = workload.point;
        fail_if_required(results_.cells.back());
      }
    }
    if (results_.cells.empty()) {
      results_.warnings.emplace_back(
          "this shard has no workload: there are more shards than workloads");
    }
  }

  void fail_if_required(CellResult& cell) const {
    if (cell.status == Status::skipped &&
        std::ranges::count(plan_.settings.require, cell.backend) > 0) {
      cell.status = Status::failed;
      cell.reason = "required, but skipped: " + cell.reason;
    }
  }

  void require_resumed_identity() {
    if (!schedule_.resumed_identity.empty() && !results_.identity.empty()) {
      if (const Differences found = differences(schedule_.resumed_identity, results_.identity);
          !found.empty()) {
        throw InputError("cannot resume a run that did other work: " +
                         describe(found, "that run", "this one"));
      }
    }
    if (std::ranges::any_of(schedule_.resumed, [](const CellResult& cell) {
          return cell.status == Status::ok && cell.identity.empty();
        })) {
      results_.warnings.emplace_back(
          "some resumed cells record no identity, so nothing shows that their input files were "
          "these");
    }
  }

  bool load() {
    report_progress({.phase = Phase::load});
    Loaded loaded;
    try {
      loaded = placement_.load();
      results_.load_s = loaded.seconds;
    } catch (const ProcessLost& lost) {
      if (!schedule_.resumed.empty()) {
        loaded.identity = schedule_.resumed_identity;
        results_.errors.push_back(
            fmt::format("nothing shows that the resumed cells are of this work: {}", lost.what()));
      }
      for (CellResult& cell : results_.cells) {
        if (cell.status == Status::pending) {
          lost.end(cell);
        }
      }
    }
    results_.identity = loaded.identity;
    results_.environment = describe_machine().update(loaded.environment);
    std::random_device entropy;
    results_.environment.set("run_id", fmt::format("{:08x}{:08x}", entropy(), entropy()))
        .update(schedule_.environment);
    if (schedule_.shard.count > 1) {
      results_.environment.set("shard", shard_name(schedule_.shard));
    }
    hide_secrets(results_, secrets_);
    require_resumed_identity();
    return loaded.profiles;
  }

  template <class Call>
  void to_reporters(const Call& call) {
    for (const std::shared_ptr<Reporter>& reporter : schedule_.reporters) {
      try {
        call(*reporter);
      } catch (const std::exception& error) {
        if (std::ranges::find(results_.errors, error.what()) == results_.errors.end()) {
          results_.errors.emplace_back(error.what());
        }
      }
    }
  }

  void report_progress(const Step& step, std::span<const CellResult> finished = {}) {
    Progress progress{.results = results_,
                      .phase = step.phase,
                      .backend = step.backend,
                      .workloads_done = done_,
                      .workloads = workloads(),
                      .rounds = step.rounds,
                      .notice = step.notice,
                      .finished = finished};
    if (step.phase != Phase::load && done_ < workloads()) {
      progress.workload = cells_of(done_).front().workload;
    }
    if (step.time_left) {
      const Seconds each =
          (schedule_.now() - started_ + *step.time_left) / static_cast<double>(measured_ + 1);
      progress.time_left = *step.time_left + static_cast<double>(workloads() - done_ - 1) * each;
    }
    to_reporters([&](Reporter& reporter) { reporter.progress(progress); });
  }

  void stop_if_asked() const {
    if (schedule_.stop_requested()) {
      throw Stopped();
    }
  }

  /// Makes cells final, in one step, so that a journal holds all of a comparison or none.
  void publish(std::vector<CellResult> finished) {
    if (finished.empty()) {
      return;
    }
    for (CellResult& cell : finished) {
      fail_if_required(cell);
      hide_secrets(cell, secrets_);
      const auto cells = cells_of(done_);
      cell.point = cells.front().point;
      *std::ranges::find(cells, cell.backend, &CellResult::backend) = cell;
    }
    report_progress({.phase = Phase::finished}, finished);
  }

  void idle(Seconds duration) const {
    for (const Seconds end = monotonic_now() + duration; monotonic_now() < end;) {
      stop_if_asked();
      std::this_thread::sleep_for(std::min(Seconds(0.05), end - monotonic_now()));
    }
  }

  void measure(std::span<const CellResult> published) {
    if (std::ranges::count(published, Status::pending, &CellResult::status) == 0) {
      return;
    }
    if (measured_ > 0) {
      idle(plan_.settings.delay);
    }
    std::vector<CellResult> cells(published.begin(), published.end());
    const auto publish_new_cells = [&] {
      std::erase_if(cells, [&](const CellResult& cell) {
        return cell.status == Status::pending ||
               std::ranges::find(published, cell.backend, &CellResult::backend)->status !=
                   Status::pending;
      });
      publish(std::move(cells));
    };
    try {
      placement_.measure(cells, {.settings = plan_.settings,
                                 .planned_comparisons = results_.planned_comparisons,
                                 .random = random_,
                                 .now = schedule_.now,
                                 .report_progress =
                                     [&](const Step& step) {
                                       stop_if_asked();
                                       report_progress(step);
                                     },
                                 .ended = [&](const CellResult& cell) { publish({cell}); }});
    } catch (const Stopped&) {
      if (placement_.keeps_partial_cells()) {
        has_partial_cells_ = true;
        publish_new_cells();
      }
      throw;
    }
    publish_new_cells();
    ++measured_;
  }

  /// After all timing, since the profiler slows whatever follows it.
  void profile() {
    for (done_ = 0; done_ < workloads(); ++done_) {
      for (CellResult cell : cells_of(done_)) {
        if (cell.status != Status::ok) {
          continue;
        }
        stop_if_asked();
        report_progress({.phase = Phase::probe, .backend = cell.backend});
        const Params identity = cell.identity;  // of the cell that was timed
        try {
          placement_.profile(cell);
        } catch (const ProcessLost& lost) {
          cell.warnings.emplace_back(fmt::format("not profiled: {}", lost.what()), "not_profiled");
        }
        cell.identity = identity;
        cell.point = cells_of(done_).front().point;
        *std::ranges::find(cells_of(done_), cell.backend, &CellResult::backend) = std::move(cell);
      }
    }
  }

  void warn_of_lost_baseline() {
    const std::string& first = plan_.backends.front().name;
    const auto other = std::ranges::find_if(
        results_.comparisons, [&](const Comparison& c) { return c.baseline != first; });
    if (other != results_.comparisons.end()) {
      results_.warnings.push_back(fmt::format(
          "where '{}' has no time, the next backend that has one is the baseline ('{}' on '{}')",
          first, other->baseline, other->workload));
    }
  }

  const Plan& plan_;
  Placement& placement_;
  const Schedule& schedule_;
  std::int64_t width_;
  std::mt19937_64 random_;
  Secrets secrets_;
  Results results_;
  bool has_partial_cells_ = false;
  Seconds started_{};
  std::int64_t done_ = 0;
  std::int64_t measured_ = 0;
};

}  // namespace

Results run_schedule(const Plan& plan, Placement& placement, const Schedule& schedule) {
  return StudyRun(plan, placement, schedule).run();
}

}  // namespace torchlap::detail
