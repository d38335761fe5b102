#include "schedule/setup_warnings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "results/identity.hpp"

namespace torchlap::detail {
namespace {

/// Of the workloads on which some cell was timed.
std::set<std::string> unread_workload_params(const Plan& plan, const Results& results) {
  std::set<std::string_view> timed;
  std::set<std::string> keys;
  for (const CellResult& cell : results.cells) {
    for (const auto& [key, value] : cell.identity.items()) {
      timed.insert(cell.workload);
      keys.insert(key);
    }
  }
  std::set<std::string> unread;
  for (const WorkloadPlan& workload : plan.workloads) {
    for (const auto& [name, value] : workload.params.items()) {
      if (timed.contains(workload.name) && !keys.contains(fmt::format("{}{}", kParamKey, name))) {
        unread.insert(name);
      }
    }
  }
  return unread;
}

}  // namespace

std::vector<std::string> setup_warnings(const Plan& plan, const Results& results,
                                        const std::string& requested_dtype) {
  std::vector<std::string> warnings;
  for (const std::string& name : unread_workload_params(plan, results)) {
    warnings.push_back(
        fmt::format("the workloads' parameter '{}' had no effect: no timed cell read it", name));
  }
  const std::vector<std::string> dtypes = cell_values(results, "dtype");
  if (!requested_dtype.empty() && !dtypes.empty() &&
      std::ranges::none_of(dtypes, [&](const std::string& dtype) {
        return dtype.starts_with(requested_dtype);  // autocast may follow
      })) {
    warnings.push_back(fmt::format("--dtype {} had no effect: the cells ran in {}", requested_dtype,
                                   fmt::join(dtypes, " and ")));
  }
  std::set<std::string> with_gradients;
  for (const CellResult& cell : results.cells) {
    if (cell.identity.contains("gradients")) {
      with_gradients.insert(cell.backend);
    }
  }
  if (!with_gradients.empty()) {
    warnings.push_back(
        fmt::format("the outputs of {} require gradients, so times and memory include autograd's "
                    "record of the run, which inference does not keep",
                    fmt::join(with_gradients, ", ")));
  }
  return warnings;
}

}  // namespace torchlap::detail
