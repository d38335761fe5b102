#include "run/shared_work.hpp"

#include <algorithm>

#include "calls/observer.hpp"
#include "core/strings.hpp"
#include "run/attempt.hpp"
#include "tensors/seeded_defaults.hpp"
#include "timing/device_ops.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

/// The same words in another order, so about as many tokens, and a number that no cache has met.
std::string other_prompt(const std::string& prompt) {
  static std::atomic<int> made = 0;
  std::vector<std::string> reordered = words(prompt);
  std::ranges::reverse(reordered);
  reordered.insert(reordered.begin(), std::to_string(++made));
  return join(reordered, " ");
}

double operators_of_run(BoundCell& cell) {
  const BoundCell::BackendScope backend_scope(cell);
  const SeededDefaults seeded(cell.cell().device, cell.cell().seed);
  double operators = 0;
  const auto count = [&](const OperatorCall& call) { operators += call.depth == 0 ? 1 : 0; };
  cell.run_untimed([&](const auto& run) { observe_operators({count}, run); });
  return operators;
}

}  // namespace

std::optional<std::string> change_in_baseline(BoundCell& baseline) {
  if (rank_from_environment()) {  // a run that this rank makes alone could wait for ever
    return std::nullopt;
  }
  const BoundCell::BackendScope backend_scope(baseline);
  return baseline.fault_in(baseline.run_untimed());
}

bool remembers_prompts(BoundCell& cell, const BoundCell& baseline, const Workload& workload,
                       const std::function<CellBinder(const Workload&)>& binder_for) {
  const at::Device device = cell.cell().device;
  const auto saved = static_cast<double>(baseline.checked_operators - cell.checked_operators);
  // Graphs are recorded for each new shape, which is no cache of results.
  if (workload.prompts.empty() || cell.checked_operators == 0 ||
      saved < 0.05 * static_cast<double>(baseline.checked_operators) || rank_from_environment() ||
      ops_for(device).holds_graphs(device)) {
    return false;
  }
  // What the first run of a new trial does beyond the second.
  const auto extra_at_first = [&](const Workload& given) {
    CellBinder binder = binder_for(given);
    std::unique_ptr<BoundCell> twin;
    double extra = 0;
    attempt(device, given, cell.cell().backend.name, twin, [&] {
      CellResult unused;
      binder.bind(cell.cell().backend, twin, unused);
      const double first = operators_of_run(*twin);
      if (first > static_cast<double>(cell.checked_operators) + saved / 2) {
        extra = first - operators_of_run(*twin);
      }
    });
    return extra;
  };
  Workload unseen = workload;
  std::ranges::transform(workload.prompts, unseen.prompts.begin(), other_prompt);
  if (const double on_unseen = extra_at_first(unseen); on_unseen > saved / 2) {
    operators_of_run(cell);  // a cache of one entry has just lost the workload's own prompts
    return on_unseen - extra_at_first(workload) > saved / 2;
  }
  return false;
}

}  // namespace torchlap::detail
