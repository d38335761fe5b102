#include "report/scaling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/in_order.hpp"
#include "core/strings.hpp"
#include "report/wording.hpp"
#include "results/finding.hpp"

namespace torchlap::detail {
namespace {

void sort_numbers(std::vector<CurvePoint>& points) {
  const auto number = [](const CurvePoint& point) {
    return parse_real(point.value).value_or(std::nan(""));
  };
  if (std::ranges::none_of(points,
                           [&](const CurvePoint& point) { return std::isnan(number(point)); })) {
    std::ranges::stable_sort(points, {}, number);
  }
}

/// Neighbouring points with a possible winner in common.
struct Stretch {
  std::vector<std::string> winners;
  std::string first;
  std::string last;
};

std::vector<Stretch> stretches_of(const Curve& curve, const std::set<std::string>& wrong) {
  std::vector<Stretch> stretches;
  for (const CurvePoint& point : curve.points) {
    const std::vector<std::string> here = possible_winners(point.workload, wrong);
    if (here.empty()) {
      continue;
    }
    std::vector<std::string> common;
    if (!stretches.empty()) {
      common = stretches.back().winners;
    }
    std::erase_if(common,
                  [&](const std::string& name) { return std::ranges::count(here, name) == 0; });
    if (common.empty()) {
      stretches.push_back({here, point.value, point.value});
    } else {
      stretches.back().winners = std::move(common);
      stretches.back().last = point.value;
    }
  }
  return stretches;
}

/// "flash at 4 to 16".
std::string stretch_text(const Stretch& stretch) {
  std::vector<std::string> names(stretch.winners.size());
  std::ranges::transform(stretch.winners, names.begin(), name_text);
  return fmt::format("{} at {}{}", list_text(std::move(names), "or"), name_text(stretch.first),
                     stretch.last == stretch.first ? "" : " to " + name_text(stretch.last));
}

std::string stretches_text(const std::vector<Stretch>& stretches) {
  constexpr std::size_t kMaxStretches = 5;
  std::vector<std::string> texts(std::min(stretches.size(), kMaxStretches));
  for (std::size_t i = 0; i < texts.size(); ++i) {
    texts[i] = stretch_text(stretches[i]);
  }
  return join(texts, ", then ") + (stretches.size() > kMaxStretches ? ", and so on" : "");
}

}  // namespace

std::vector<Curve> curves_of(const std::vector<WorkloadView>& workloads) {
  // For each position of an axis, the points under its name and their curve's title.
  std::map<std::size_t, InOrder<std::pair<std::string, std::string>, std::vector<CurvePoint>>>
      by_axis;
  for (const WorkloadView& workload : workloads) {
    const std::optional<AxisPoint>& point = workload.cells.front()->point;
    const auto values = point ? point->values.items() : Params().items();
    for (std::size_t axis = 0; axis < values.size(); ++axis) {
      const auto& [along, position] = values[axis];
      std::string title = point->workload;
      for (const auto& [name, value] : values) {
        title += name == along ? "" : fmt::format(" {}={}", name, Params::to_string(value));
      }
      by_axis[axis][{along, title}].push_back({Params::to_string(position), &workload});
    }
  }
  std::vector<Curve> all;
  for (const auto& [axis, curves] : by_axis) {
    for (const auto& [names, points] : curves) {
      if (points.size() > 1) {
        all.push_back({names.first, names.second, points});
        sort_numbers(all.back().points);
      }
    }
  }
  return all;
}

std::vector<std::string> winner_changes(const std::vector<WorkloadView>& workloads,
                                        const std::set<std::string>& wrong) {
  constexpr std::size_t kMaxLines = 6;
  const std::vector<Curve> curves = curves_of(workloads);
  std::vector<std::string> lines;
  for (const Curve& curve : curves) {
    const std::vector<Stretch> stretches = stretches_of(curve, wrong);
    if (stretches.size() < 2) {
      continue;
    }
    if (lines.size() == kMaxLines) {
      lines.emplace_back("It changes in other places too.");
      break;
    }
    lines.push_back(fmt::format("The winner changes with {}{}: {}.", name_text(curve.axis),
                                curves.size() == 1 ? "" : " for " + name_text(curve.title),
                                stretches_text(stretches)));
  }
  return lines;
}

}  // namespace torchlap::detail
