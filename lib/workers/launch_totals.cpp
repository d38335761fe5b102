#include "workers/launch_totals.hpp"

#include <algorithm>
#include <iterator>

#include "results/analysis.hpp"
#include "results/quality.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

bool follows_speed(const std::string& name, const Metric& metric) {
  return name.ends_with("_per_second") ? metric.unit.ends_with("/s") : name == "roofline_share";
}

}  // namespace

void LaunchTotals::add(CellResult& total, CellResult taken, std::int64_t launch,
                       std::int64_t first_round) {
  for (std::int64_t& round : taken.rounds) {
    round += first_round;
  }
  taken.launches.assign(taken.samples_s.size(), launch);
  if (launch == 0) {
    *this = {};
  }
  for (const auto& [name, metric] : taken.metrics) {
    metrics_[name].push_back(metric.value);
  }
  for (const StageTime& stage : taken.stages) {
    stages_[stage.name].push_back(stage.seconds);
  }
  if (launch == 0 || taken.status != Status::ok) {
    total = std::move(taken);
    return;
  }
  const double time_before = total.metric("median_time").value_or(0);
  std::ranges::copy(taken.samples_s, std::back_inserter(total.samples_s));
  std::ranges::copy(taken.rounds, std::back_inserter(total.rounds));
  std::ranges::copy(taken.launches, std::back_inserter(total.launches));
  const double time = total.samples_s.empty() ? 0 : median(total.samples_s);
  for (auto& [name, metric] : total.metrics) {
    if (follows_speed(name, metric) && !taken.metrics.contains(name) && time > 0) {
      metric.value *= time_before / time;  // from the probes, which only launch 0 has
    } else if (taken.metrics.contains(name) && name != "error" && name != "cosine") {
      metric.value = median(metrics_[name]);
    }
  }
  for (StageTime& stage : total.stages) {
    stage.seconds = median(stages_[stage.name]);
  }
  keep_worse_loss(total, taken);
  add_time_metrics(total);
}

}  // namespace torchlap::detail
