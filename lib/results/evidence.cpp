#include "results/evidence.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "results/call_analysis.hpp"
#include "results/total_time.hpp"

namespace torchlap::detail {
namespace {

Evidence from_runs(const CellResult& baseline, const CellResult& cell,
                   const std::vector<double>& log_ratios, std::int64_t comparisons) {
  Evidence evidence{.speedup = estimate(log_ratios, comparisons)};
  evidence.warning = allow_for_slow_calls(evidence.speedup, baseline, cell, comparisons);
  evidence.has_slow_calls = !evidence.warning.empty();
  evidence.settled = is_settled(evidence.speedup);
  if (!evidence.has_slow_calls) {
    evidence.sampling_needed = sampling_to_resolve(log_ratios, comparisons);
  }
  return evidence;
}

Evidence from_calls(CallEstimate calls) {
  const bool settled = is_settled(calls);
  Evidence evidence{.speedup = calls.speedup,
                    .pairing = Pairing::calls,
                    .settled = settled,
                    .wants_crossovers = !settled,
                    .parts = std::move(calls.parts)};
  evidence.is_vague = calls.is_vague && evidence.verdict() != Verdict::same;
  evidence.wants_crossovers = evidence.wants_crossovers || evidence.is_vague;
  evidence.sampling_needed = sampling_to_resolve(
      calls.speedup.centre, calls.statistical_half_width(), calls.systematic_half_width);
  if (calls.speedup.bounded() && evidence.verdict() == Verdict::unresolved &&
      half_width_needed(calls.speedup.centre) <= calls.systematic_half_width) {
    // The allowance alone rules a verdict out, as where a gain in one part cancels a loss in
    // another.
    evidence.wants_crossovers = calls.statistical_half_width() > calls.systematic_half_width;
    evidence.wants_rounds = true;
  }
  return evidence;
}

/// Whether every whole round lies on one side of the interval, and so far from it that noise is no
/// likely cause. The more rounds there are, the nearer they may be.
bool rounds_disagree(const std::vector<double>& log_ratios, const Estimate& by_calls,
                     double run_noise) {
  const double margin = 6 * run_noise / static_cast<double>(log_ratios.size());
  const auto [least, most] = std::ranges::minmax(log_ratios);
  return least > by_calls.high + margin || most < by_calls.low - margin;
}

}  // namespace

Evidence weigh_evidence(const CellResult& baseline, const CellResult& cell,
                        const std::vector<double>& log_ratios, std::int64_t comparisons) {
  Evidence runs = from_runs(baseline, cell, log_ratios, comparisons);
  if (!cell.paired_calls || cell.paired_calls->baseline != baseline.backend) {
    return runs;
  }
  Evidence calls = from_calls(estimate_from_calls(*cell.paired_calls, comparisons));
  const Estimate& whole = runs.speedup;
  if (runs.has_slow_calls && whole.low < calls.speedup.low) {
    return runs;  // trimming has kept those out of the calls' estimate
  }
  if (whole.low > calls.speedup.high || whole.high < calls.speedup.low) {
    runs.warning =
        fmt::format("overruled: paired calls gave {:.3f}x, which the whole runs rule out",
                    std::exp(calls.speedup.centre));
    return runs;
  }
  if (rounds_disagree(log_ratios, calls.speedup, cell.paired_calls->run_noise)) {
    calls.warning = fmt::format(
        "disputed: the whole runs give {:.3f}x and are too few to decide, so the interval covers "
        "both",
        std::exp(whole.centre));
    calls.speedup.low = std::min(calls.speedup.low, whole.centre);
    calls.speedup.high = std::max(calls.speedup.high, whole.centre);
    calls.wants_rounds = true;
    calls.settled = false;
  }
  if (calls.wants_rounds) {
    calls.sampling_needed = runs.sampling_needed;
  }
  if (calls.verdict() == Verdict::unresolved && runs.verdict() != Verdict::unresolved) {
    return runs;
  }
  return calls;
}

}  // namespace torchlap::detail
