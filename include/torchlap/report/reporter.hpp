#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "torchlap/core/seconds.hpp"
#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

enum class Phase : std::uint8_t {
  load,
  check,
  warm_up,
  sample,
  probe,
  /// Some cells have their final status.
  finished,
};

/// Where a study stands. It comes between samples, never during one.
struct Progress {
  /// So far: unfinished cells are `pending`.
  const Results& results;
  Phase phase = Phase::load;
  std::string workload{};
  /// Empty when the phase concerns every backend.
  std::string backend{};
  std::int64_t workloads_done = 0;
  std::int64_t workloads = 0;
  /// Rounds taken on this workload.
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
  virtual void progress(const Progress& /*progress*/) {}
  /// Also after a study that was stopped early. To report stored results, call this alone.
  virtual void end(const Results& results) = 0;
};

}  // namespace torchlap
