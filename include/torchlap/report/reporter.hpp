#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "torchlap/core/seconds.hpp"
#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// What a study is doing. All but `load` repeat for each workload.
enum class Phase : std::uint8_t {
  /// The pipeline is loading.
  load,
  /// A cell is being bound, run for the first time and checked.
  check,
  /// A cell runs until its time settles. These runs are not samples.
  warm_up,
  /// The timed rounds.
  sample,
  /// Untimed runs after sampling: the second check, memory, profiles and traces.
  probe,
  /// Some cells have their final status.
  finished,
};

/// Where a study stands. It comes between samples, never during one.
struct Progress {
  /// So far: unfinished cells are `pending`, and there are no comparisons yet.
  const Results& results;
  /// What is starting or under way.
  Phase phase = Phase::load;
  /// The one being measured. Empty while the pipeline loads.
  std::string workload{};
  /// Empty when the phase concerns every backend.
  std::string backend{};
  /// How many workloads come before this one.
  std::int64_t workloads_done = 0;
  /// How many there are in the study, or in this shard of it.
  std::int64_t workloads = 0;
  /// Rounds taken on this workload; launches, where backends have separate processes.
  std::int64_t rounds = 0;
  /// The most that the rest of the study is expected to take.
  std::optional<Seconds> time_left{};
  /// Something to tell the user now, such as how long the rounds will take.
  std::string notice{};
  /// In Phase::finished, the cells that just ended.
  std::span<const CellResult> finished{};
};

/// Turns results into output. An exception from one reporter does not stop the study or the other
/// reporters: it is added to `Results::errors`.
class TORCHLAP_API Reporter {
 public:
  virtual ~Reporter() = default;

  /// After the pipeline has loaded, with every cell to be measured `pending`.
  virtual void begin(const Results& /*results*/) {}
  /// Before each step, during the rounds and as cells finish. The first call, for `Phase::load`,
  /// comes before `begin`. `progress` and what it refers to are valid only during the call.
  virtual void progress(const Progress& /*progress*/) {}
  /// Gets the final results, also after a study that was stopped early. To report stored results,
  /// call this alone.
  virtual void end(const Results& results) = 0;
};

}  // namespace torchlap
