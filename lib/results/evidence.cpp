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
  evidence.warning = {allow_for_slow_calls(evidence.speedup, baseline, cell, comparisons), "tail"};
  evidence.has_slow_calls = !evidence.warning.empty();
  evidence.settled = is_settled(evidence.speedup);
  if (!evidence.has_slow_calls) {
    evidence.sampling_needed = sampling_to_resolve(log_ratios, comparisons);
  }
  return evidence;
}

Evidence from_calls(CallEstimate calls) {
  constexpr double kCloseEnough = 0.005;
  Evidence evidence{
      .speedup = calls.speedup, .pairing = Pairing::calls, .parts = std::move(calls.parts)};
  const double centre = calls.speedup.centre;
  evidence.settled = evidence.verdict() != Verdict::unresolved &&
                     std::min(calls.noise, calls.speedup.half_width()) <=
                         std::max(kCloseEnough, std::abs(centre) / 10);
  evidence.sampling_needed = sampling_to_resolve(centre, calls.noise, calls.allowance);
  if (calls.disputed) {
    evidence.warning = {
        fmt::format(
            "disputed: the calls give {:.3f}x and the runs that they were timed in {:.3f}x, so the "
            "interval covers both",
            std::exp(*calls.disputed), std::exp(centre)),
        "disputed"};
    evidence.wants_rounds = evidence.verdict() == Verdict::unresolved;
  }
  return evidence;
}

}  // namespace

Evidence weigh_evidence(const CellResult& baseline, const CellResult& cell,
                        const std::vector<double>& log_ratios, std::int64_t comparisons) {
  Evidence runs = from_runs(baseline, cell, log_ratios, comparisons);
  if (!cell.paired_calls || cell.paired_calls->baseline != baseline.backend ||
      cell.paired_calls->run_ratios.empty()) {
    return runs;
  }
  Evidence calls =
      from_calls(estimate_from_calls(*cell.paired_calls, median(baseline.samples_s), comparisons));
  const Estimate& whole = runs.speedup;
  if (runs.has_slow_calls && whole.low < calls.speedup.low) {
    runs.wants_rounds = true;
    return runs;  // the rounds of the calls may have met none of them
  }
  if (whole.low > calls.speedup.high || whole.high < calls.speedup.low) {
    runs.warning = {
        fmt::format("overruled: paired calls gave {:.3f}x, which the whole runs rule out",
                    std::exp(calls.speedup.centre)),
        "overruled"};
    runs.wants_rounds = true;
    return runs;
  }
  if (calls.wants_rounds) {
    calls.sampling_needed = runs.sampling_needed;
  }
  const bool is_swap = !cell.paired_calls->target.empty();
  const bool is_narrower = whole.half_width() < calls.speedup.half_width();
  if (calls.verdict() == Verdict::unresolved ? runs.verdict() != Verdict::unresolved || is_narrower
                                             : is_swap && runs.settled && is_narrower) {
    runs.parts = is_swap ? std::move(calls.parts) : std::vector<PartCost>();
    return runs;
  }
  return calls;
}

}  // namespace torchlap::detail
