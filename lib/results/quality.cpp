#include "results/quality.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include <cmath>
#include <set>
#include "core/strings.hpp"
#include "results/analysis.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

struct QualityLimit {
  std::string_view name;
  const char* metric;
  /// Whether the limit is the least that the metric may be.
  bool is_least;
  /// The highest limit that means anything.
  double most;
  double value = 0;
};

constexpr auto kQualityLimits = std::to_array<QualityLimit>({{"kl", "kl_divergence", false, 1e3},
                                                             {"top1", "top1_agreement", true, 100},
                                                             {"psnr", "psnr", true, 1e3},
                                                             {"ssim", "ssim", true, 1},
                                                             {"error", "error", false, 1e3}});

std::vector<QualityLimit> parse_quality(const std::string& bar) {
  std::vector<QualityLimit> limits;
  if (bar.empty() || bar == kMeasureQuality) {
    return limits;
  }
  for (const std::string& item : split(bar, ',')) {
    const std::size_t equals = item.find('=');
    const std::string name = lowercase(trim(std::string_view(item).substr(0, equals)));
    const auto* known = std::ranges::find(kQualityLimits, name, &QualityLimit::name);
    if (known == kQualityLimits.end() || equals == std::string::npos) {
      throw InputError(
          fmt::format("the quality bar has '{}', but must be measure, or limits such as "
                      "kl=0.02,top1=95,psnr=35,ssim=0.9,error=0.05",
                      item));
    }
    const std::optional<double> value = parse_real(trim(std::string_view(item).substr(equals + 1)));
    if (!value || std::isnan(*value) || *value < 0 || *value > known->most) {
      throw InputError(
          fmt::format("the quality bar has '{}', but {} must be a number from 0 to {:g}", item,
                      name, known->most));
    }
    // Nobody wants less than one token in a hundred.
    if (name == "top1" && *value > 0 && *value <= 1) {
      throw InputError(
          fmt::format("the quality bar has '{}', but top1 is in percent, as in top1=95", item));
    }
    limits.push_back(*known);
    limits.back().value = *value;
  }
  return limits;
}

}  // namespace

std::string why_too_lossy(const CellResult& cell, const std::string& bar) {
  const std::vector<QualityLimit> limits = parse_quality(bar);
  bool is_measured = false;
  for (const QualityLimit& limit : limits) {
    const std::optional<double> value = cell.metric(limit.metric);
    is_measured = is_measured || value.has_value();
    if (value && (limit.is_least ? *value < limit.value : *value > limit.value)) {
      return fmt::format("{} is {:.3g}, and the bar is {:g}", limit.name, *value, limit.value);
    }
  }
  return is_measured || limits.empty() || !is_lossy(cell)
             ? ""
             : "it is lossy, and its outputs have none of the figures that the bar limits";
}

void keep_worse_loss(CellResult& cell, const CellResult& other) {
  if (!other.differs ||
      (cell.differs && other.metric("error") && other.metric("error") <= cell.metric("error"))) {
    return;
  }
  cell.differs = true;
  const auto is_loss = [](const auto& metric) {
    return std::ranges::any_of(kQualityLimits, [&](const QualityLimit& limit) {
      const std::string name = limit.metric;
      return metric.first == name || metric.first == name + "_low" ||
             metric.first == name + "_high";
    });
  };
  std::erase_if(cell.metrics, is_loss);
  std::ranges::copy_if(other.metrics, std::inserter(cell.metrics, cell.metrics.end()), is_loss);
}

void require_valid_quality(const std::string& bar) { parse_quality(bar); }

void apply_quality(Results& results) {
  require_valid_quality(results.quality);
  std::set<std::string_view> with_baseline;
  for (CellResult& cell : results.cells) {
    // Losses are measured from a workload's first timed cell, unless the true baseline was lost.
    if (is_ranked(cell) && (!with_baseline.insert(cell.workload).second || cell.differs)) {
      cell.reason = why_too_lossy(cell, results.quality);
      cell.status = cell.reason.empty() ? Status::ok : Status::too_lossy;
    }
  }
}

bool is_unaccepted_loss(const Results& results, const CellResult& cell) {
  return cell.status == Status::too_lossy ||
         (results.quality == kMeasureQuality && is_lossy(cell)) ||
         (results.quality.empty() && cell.differs);
}

}  // namespace torchlap::detail
