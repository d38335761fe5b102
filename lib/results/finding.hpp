#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "results/summary.hpp"

// What the statuses, verdicts and intervals allow a report to claim. report/answer.hpp words it.
namespace torchlap::detail {

using Scope = std::span<const WorkloadView* const>;

enum class Outcome : std::uint8_t {
  untimed,     ///< No cell has a time.
  uncompared,  ///< Some have, but there is no comparison.
  winner,      ///< A backend is faster somewhere, and faster or the same everywhere.
  mixed,       ///< Backends are faster somewhere, but none is a winner.
  unresolved,  ///< None is known to be faster, and an interval leaves room for a real gain.
  unfinished,  ///< None is faster so far, and some are still to be compared.
  keep,        ///< None is faster.
};

/// One backend's comparisons on the workloads of a scope.
struct Standing {
  std::string backend{};
  Comparisons comparisons{};
  OverallSpeedup overall{};
};

struct Finding {
  Outcome outcome = Outcome::untimed;
  /// The workloads on which some cell has a time.
  std::int64_t timed = 0;
  /// The baseline's name, if it is the same on every timed workload.
  std::optional<std::string> baseline{};
  /// For `winner`, the best and those whose intervals overlap its own. For `mixed`, the one that is
  /// faster most often.
  std::vector<Standing> leaders{};
  /// The unresolved comparisons that could beat the winner or, without one, the baseline. The one
  /// that could gain most comes first.
  Comparisons contenders{};
  /// The highest speedup that any unresolved comparison allows, or 0.
  double most_unresolved = 0;
  /// The unresolved comparisons by calls whose intervals are narrow enough to be worth stating.
  Comparisons bounded_by_calls{};
  /// Whether a backend failed here, or is wrong anywhere, and so was not considered.
  bool excludes_faulty = false;
  /// Whether one was timed here, and was not considered because of its loss.
  bool excludes_lossy = false;
  /// The backend to use or keep, if there is one.
  std::optional<std::string> choice{};
  /// The largest `attention_share` of a baseline, if each has one.
  std::optional<double> attention_share{};
};

/// Whether the cell went wrong, as opposed to being skipped or not reached.
bool is_fault(Status status);
/// The backends that are `wrong` on any workload, far past the device's ceiling, or lossy beyond
/// what was accepted.
std::set<std::string> barred_backends(const Results& results);

/// Whether attention's share of the time bounds the speedup: the results show that nothing but
/// the kernel sets the two cells apart.
bool is_bounded_by_attention(Scope scope, const Comparison& comparison);

/// No backend in `wrong` is ever a leader or a contender.
Finding assess(Scope scope, const std::set<std::string>& wrong);

/// The backends that may be the fastest on a workload. None if the verdicts leave that open.
std::vector<std::string> possible_winners(const WorkloadView* workload,
                                          const std::set<std::string>& wrong);

/// `Finding::choice` for one workload of the results. Nothing where they compare two builds.
std::optional<std::string> choice_on(const WorkloadView* workload, const Results& results,
                                     const std::set<std::string>& wrong);

}  // namespace torchlap::detail
