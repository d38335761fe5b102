#include "models/batching/latency.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/strings.hpp"
#include "results/statistics.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {
namespace {

void add_percentiles(const std::string& name, const std::vector<double>& seconds,
                     std::map<std::string, Metric>& metrics) {
  if (seconds.empty()) {
    return;
  }
  metrics[name + "_mean"] = {detail::mean(seconds), "s", Better::lower};
  metrics[name + "_p50"] = {detail::median(seconds), "s", Better::lower};
  for (const auto& [percent, value] : detail::supported_percentiles(seconds)) {
    metrics[fmt::format("{}_p{}", name, percent)] = {value, "s", Better::lower};
  }
}

bool is_within(double seconds, const std::optional<Seconds>& limit) {
  return !limit || seconds <= limit->count();
}

}  // namespace

LatencyLimits parse_latency_limits(const std::vector<std::string>& texts) {
  LatencyLimits limits;
  const std::map<std::string, std::optional<Seconds>*> kinds{
      {"ttft", &limits.ttft}, {"tpot", &limits.tpot}, {"e2el", &limits.latency}};
  for (const std::string& text : texts) {
    const std::vector<std::string> parts = detail::split(detail::lowercase(text), ':');
    const std::optional<double> milliseconds =
        parts.size() == 2 ? detail::parse_real(parts[1]) : std::nullopt;
    if (!(milliseconds >= 0.0) || !kinds.contains(parts[0])) {
      throw InputError(fmt::format("--goodput takes ttft:MS, tpot:MS or e2el:MS, not '{}'", text));
    }
    *kinds.at(parts[0]) = Seconds(*milliseconds / 1000);
  }
  return limits;
}

std::map<std::string, Metric> latency_metrics(std::span<const Timeline> timelines,
                                              std::int64_t returns, const LatencyLimits& limits) {
  std::vector<double> ttft;
  std::vector<double> tpot;
  std::vector<double> itl;
  std::vector<bool> good(timelines.size() / returns, true);
  Seconds duration{0};
  for (std::size_t sequence = 0; sequence < timelines.size(); ++sequence) {
    const auto& [arrival, tokens] = timelines[sequence];
    duration = std::max(duration, tokens.back());
    ttft.push_back((tokens.front() - arrival).count());
    bool meets = is_within(ttft.back(), limits.ttft) &&
                 is_within((tokens.back() - arrival).count(), limits.latency);
    if (tokens.size() > 1) {
      tpot.push_back((tokens.back() - tokens.front()).count() /
                     static_cast<double>(tokens.size() - 1));
      meets = meets && is_within(tpot.back(), limits.tpot);
    }
    for (std::size_t token = 1; token < tokens.size(); ++token) {
      itl.push_back((tokens[token] - tokens[token - 1]).count());
    }
    good[sequence / returns] = good[sequence / returns] && meets;
  }
  std::map<std::string, Metric> metrics;
  add_percentiles("ttft", ttft, metrics);
  add_percentiles("tpot", tpot, metrics);
  add_percentiles("itl", itl, metrics);
  metrics["goodput"] = {
      static_cast<double>(std::count(good.begin(), good.end(), true)) / duration.count(), "1/s",
      Better::higher};
  return metrics;
}

}  // namespace torchlap::models
