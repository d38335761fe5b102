#include "schedule/sample_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "results/analysis.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

/// Names can come from requests, so their number is bounded too.
constexpr std::size_t kMaxSeries = 1024;

}  // namespace

void SampleLog::push(Series& series, double value) const {
  if (capacity_ == 0 || series.values.size() < capacity_) {
    series.values.push_back(value);
  } else {
    series.values[series.added % capacity_] = value;
  }
  ++series.added;
}

void SampleLog::add(const Sample& sample, std::int64_t round) {
  ++added_;
  push(seconds_, sample.seconds);
  push(rounds_, static_cast<double>(round));
  for (const auto& [name, metric] : sample.metrics) {
    if (std::isfinite(metric.value) && (metrics_.size() < kMaxSeries || metrics_.contains(name))) {
      push(metrics_.try_emplace(name, MetricSeries{.kind = metric}).first->second.series,
           metric.value);
    }
  }
  for (const StageTime& stage : sample.stages) {
    const auto known = std::ranges::find_if(
        stages_, [&](const StageSeries& s) { return s.kind.name == stage.name; });
    if (known != stages_.end()) {
      push(known->series, stage.seconds);
    } else if (stages_.size() < kMaxSeries) {
      push(stages_.emplace_back(StageSeries{.kind = stage}).series, stage.seconds);
    }
  }
  for (const std::string& flag : sample.flags) {
    ++flags_[flag];
  }
}

void SampleLog::copy_times(CellResult& cell) const {
  cell.samples_s = seconds_.values;
  cell.rounds.assign(rounds_.values.begin(), rounds_.values.end());
  if (seconds_.added > seconds_.values.size()) {
    const auto oldest = static_cast<std::ptrdiff_t>(seconds_.added % capacity_);
    std::ranges::rotate(cell.samples_s, cell.samples_s.begin() + oldest);
    std::ranges::rotate(cell.rounds, cell.rounds.begin() + oldest);
  }
}

void SampleLog::summarise(CellResult& cell) const {
  copy_times(cell);
  for (const auto& [name, metric] : metrics_) {
    cell.metrics[name] = {median(metric.series.values), metric.kind.unit, metric.kind.better};
  }
  add_time_metrics(cell);
  cell.stages.clear();
  for (const StageSeries& stage : stages_) {
    cell.stages.push_back({stage.kind.name, median(stage.series.values), stage.kind.count});
  }
  for (const auto& [flag, count] : flags_) {
    cell.warnings.emplace_back(fmt::format("{} ({} of {} samples)", flag, count, added_), flag);
  }
}

}  // namespace torchlap::detail
