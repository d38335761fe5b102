#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/secrets.hpp"
#include "schedule/timeline.hpp"
#include "schedule/watched_run.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/seconds.hpp"
#include "torchlap/results/results.hpp"

// workers/messages.hpp lists the fields of these structs once more.
namespace torchlap::detail {

/// The part of StudyOptions that the scheduler acts on.
struct Settings {
  std::optional<Seconds> budget;
  std::optional<std::int64_t> rounds;
  Seconds min_warm_up{0};
  Seconds delay{0};
  std::uint64_t seed = 0;
  std::vector<std::string> require;
  Seconds default_budget{10};
  Pairing pairing = Pairing::automatic;
  std::string quality{};
  bool explain = false;
};

struct BackendPlan {
  std::string name;
  Params params;
  std::map<std::string, std::string> environment;
};

struct WorkloadPlan {
  std::string name;
  Params params;
  std::optional<AxisPoint> point{};
};

/// A study, as far as it can be known without loading its pipeline.
struct Plan {
  std::string study;
  std::vector<BackendPlan> backends;
  std::vector<WorkloadPlan> workloads;
  std::vector<Column> columns;
  Settings settings;
  /// The settings as they were given, from which loading makes the study's identity.
  Params identity;
  bool has_reporters = false;
  bool sweep = false;
  std::vector<std::string> warnings;
  bool console = true;

  /// The secrets in the study's settings, and in this process's arguments and environment.
  Secrets secrets() const {
    Secrets found = Secrets::of_this_process();
    found.add(identity);
    for (const BackendPlan& backend : backends) {
      found.add(backend.params);
      for (const auto& [name, value] : backend.environment) {
        found.add(name, value);
      }
    }
    for (const WorkloadPlan& workload : workloads) {
      found.add(workload.params);
    }
    return found;
  }
};

struct Loaded {
  double seconds = 0;
  Params environment;
  /// Whether `profile` has anything to add.
  bool profiles = false;
  Params identity;
};

/// The cell to prepare.
struct CellRequest {
  std::string workload;
  std::string backend;
  /// Separate processes share the baseline's outputs through it. The first cell that passes writes
  /// it.
  std::string baseline_file;
  /// One of the backend's configurations, by index.
  std::optional<std::int64_t> configuration;
  /// Whether `configuration` is only being tried, beside the backend's others. Slots then name it
  /// as their candidate.
  bool candidate = false;
};

struct Prepared {
  /// `ok` if it is right and can be timed.
  CellResult cell;
  /// False when a reset or a cache flush comes before every call.
  bool batchable = true;
  /// False when caches are flushed on purpose.
  bool wants_lead_in = true;
  /// Why it cannot be paired by calls with the workload's first cell, or "".
  std::string unpairable = "its runner cannot time single calls";
  /// The backend's configurations, if it has any and the request named none. Nothing was bound
  /// then, and the cell is `pending`.
  std::vector<Params> configurations;
  /// Whether short calls are to be timed without their launch gaps.
  bool wants_hold = false;
  /// The calls that set it apart from the workload's first cell, in words. Empty for attention.
  std::string timed_calls{};
  /// Whether a run has layers or operators enough for a breakdown.
  bool can_be_watched = false;
};

/// One batch of calls in a round.
struct Slot {
  std::string backend;
  std::int64_t calls = 1;
  /// False for warm-up and lead-ins, of which only the time is wanted.
  bool kept = false;
  /// The stream is to be held while the calls are queued, which removes their launch gaps.
  bool short_calls = false;
  /// If set, the slot is one run that reads the time at these steps, or at every step if the list
  /// is empty. Its sample has a timeline, or the reason why there is none.
  std::optional<MarkedSteps> marked;
  /// The configuration that runs, while the backend is tuned.
  std::optional<std::int64_t> candidate;
  /// With `marked`: the backend whose `Prepared::timed_calls` are timed.
  std::string calls_of{};
  /// The slot is one run whose layers and operators are timed.
  bool watched = false;
};

struct Sample {
  /// Per call.
  double seconds = 0;
  std::map<std::string, Metric> metrics;
  std::vector<StageTime> stages;
  std::vector<std::string> flags;
  /// Why the device was slowed down, if it was.
  std::string throttled;
  /// Anything but `ok` ends the cell.
  Status status = Status::ok;
  std::string reason;
  std::optional<Timeline> timeline;
  /// The slot asked for a hold, and this time cannot be compared with those that had one.
  bool hold_failed = false;
  WatchedRun watched{};
};

/// The process that held the pipeline is gone. The runner starts another on the next call.
class ProcessLost : public Error {
 public:
  ProcessLost(Status how, const std::string& reason, std::string culprit = "",
              bool by_others = false)
      : Error(reason), status(how), backend(std::move(culprit)), killed(by_others) {}

  /// Gives a cell this loss as its status and reason.
  void end(CellResult& cell) const {
    cell.status = status;
    cell.reason = what();
    cell.killed = killed;
  }

  Status status;
  /// The backend that was running, if any was.
  std::string backend;
  /// As `CellResult::killed`.
  bool killed;
};

/// The part of a runner that tuning and sampling need.
class CellRunner {
 public:
  virtual ~CellRunner() = default;

  /// Binds a cell, takes its cold time and checks it.
  virtual Prepared prepare(const CellRequest& request) = 0;
  /// One sample a slot, in order.
  virtual std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) = 0;
};

/// Runs a study for the scheduler: in this process, in a worker, or on every rank.
class Runner : public CellRunner {
 public:
  virtual Plan describe() = 0;
  virtual Loaded load() = 0;
  /// Adds what untimed runs show to a cell that has its times.
  virtual CellResult probe(CellResult cell) = 0;
  /// Drops the current workload's cells.
  virtual void release() = 0;
  /// Binds the cell anew and runs it under the profiler, which slows all later work.
  virtual CellResult profile(CellResult cell) = 0;
  /// Gives the results to the reporters that the study holds.
  virtual void report(const Results& results) = 0;
};

}  // namespace torchlap::detail
