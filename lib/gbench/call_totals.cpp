#include "gbench/call_totals.hpp"

namespace torchlap::gbench {

void CallTotals::add(const torchlap::detail::Sample& sample, std::int64_t calls) {
  const auto weight = static_cast<double>(calls);
  calls_ += calls;
  seconds_ += weight * sample.seconds;
  for (const auto& [name, metric] : sample.metrics) {
    if (const auto rate = sample.metrics.find(name + "_per_second"); rate != sample.metrics.end()) {
      sums_[name] += weight * metric.value;
      // A sample that counted nothing does not show the time of its stage.
      counted_seconds_[name] +=
          weight * (rate->second.value != 0 ? metric.value / rate->second.value : sample.seconds);
    } else if (name == "host_time") {
      sums_[name] += weight * metric.value;
    }
  }
  for (const StageTime& stage : sample.stages) {
    sums_[stage.name + "_seconds"] += weight * stage.seconds;
  }
}

double CallTotals::mean_seconds() const {
  return calls_ == 0 ? 0 : seconds_ / static_cast<double>(calls_);
}

std::map<std::string, double> CallTotals::means() const {
  std::map<std::string, double> means;
  for (const auto& [name, sum] : sums_) {
    means[name] = sum / static_cast<double>(calls_);
  }
  for (const auto& [name, seconds] : counted_seconds_) {
    if (seconds > 0) {
      means[name + "_per_second"] = sums_.at(name) / seconds;
    }
  }
  return means;
}

}  // namespace torchlap::gbench
