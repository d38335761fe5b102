#pragma once

#include <set>
#include <string>
#include <vector>

#include "results/analysis.hpp"

// Workloads along an axis.
namespace torchlap::detail {

struct CurvePoint {
  /// The axis's value.
  std::string value;
  const WorkloadView* workload;
};

/// The points that differ in one axis alone.
struct Curve {
  std::string axis{};
  /// What they share, as in "single prompt_length=128".
  std::string title{};
  /// In rising order, if the values are numbers.
  std::vector<CurvePoint> points{};
};

/// Every curve of two points or more, those along the first axis first.
std::vector<Curve> curves_of(const std::vector<WorkloadView>& workloads);

/// A sentence for each curve along which no backend can be the fastest throughout. None of `wrong`
/// is ever named.
std::vector<std::string> winner_changes(const std::vector<WorkloadView>& workloads,
                                        const std::set<std::string>& wrong);

}  // namespace torchlap::detail
