#pragma once

#include <string>
#include <vector>

#include "report/charts/drawing.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

struct NamedChart {
  /// The name of its files, without their ending.
  std::string name;
  Drawing drawing;
};

/// The charts that suit these results. That of the speedups, if there is one, comes first.
std::vector<NamedChart> charts_of(const Results& results);

/// One page with no script and no link: the answer, the speedups, verdicts, charts, samples,
/// metrics and environment.
std::string to_html(const Results& results);

}  // namespace torchlap::detail
