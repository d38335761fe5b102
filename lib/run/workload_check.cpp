#include "run/workload_check.hpp"

#include <fmt/format.h>

#include "checks/loss.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "run/builtin_parts.hpp"
#include "run/pairable.hpp"
#include "run/part_effects.hpp"

namespace torchlap::detail {
namespace {

void mark_unused(const std::optional<std::string>& why, CellResult& result) {
  if (why && result.status == Status::ok) {
    result.status = Status::unused;
    result.reason = *why;
  }
}

/// Allows for the precision of the baseline's backend, in whichever configuration it ran.
void allow_for_baseline(CheckSetup& setup, const Workload& workload, const Backend& baseline) {
  for (const Params& configuration :
       baseline.configurations.empty() ? std::vector<Params>(1) : baseline.configurations) {
    const BuiltInParts parts = parts_of(workload, Params(baseline.params).update(configuration));
    setup.baseline_part_dtype = coarser(setup.baseline_part_dtype, parts.coarsest());
  }
}

}  // namespace

void WorkloadCheck::check(BoundCell& cell, std::string baseline_file, CellResult& result) {
  const std::string inputs = cell.trial().input_key();
  std::optional<Baseline>& baseline = baselines_[inputs];
  if (!inputs.empty() && !baseline_file.empty()) {
    baseline_file += "-" + file_name_for(inputs);
  }
  if (!baseline && !baseline_file.empty() && fs::exists(baseline_file)) {
    baseline = load_baseline(baseline_file);
  }
  CheckSetup setup{study_.options, study_.check, baseline ? &*baseline : nullptr, !baseline};
  // Another build may have written the baseline, with a backend that this one lacks.
  if (const Backend* other = baseline ? study_.find_backend(baseline->backend) : nullptr) {
    setup.same_but_for_kernel = differs_in_kernel_alone(cell.cell(), *other);
    setup.baseline_kernel = other->attention ? &*other->attention : nullptr;
    setup.baseline_tolerance = tolerance_of(*other);
    allow_for_baseline(setup, workload_, *other);
    setup.baseline_is_other_build = other->name == result.backend && other->configurations.empty();
  }
  // A baseline that is written to a file may also be for the same backend of another build.
  setup.records_layers =
      !baseline && !study_.check &&
      (!baseline_file.empty() || std::ranges::any_of(study_.chosen, [&](const Backend& other) {
        return other.name != result.backend && !differs_in_kernel_alone(cell.cell(), other);
      }));
  Baseline checked = check_cell(cell, setup, result);
  if (result.status == Status::ok) {  // a baseline's parts decide how the others are checked
    mark_unused(why_part_is_unused(cell), result);
  }
  if (!baseline && result.status == Status::ok) {
    if (!inputs.empty()) {
      result.notes["check"] = "no earlier backend has these inputs, so no outputs were compared";
    }
    baseline = std::move(checked);
    if (!baseline_file.empty()) {
      save_baseline(*baseline, baseline_file);
    }
  }
}

void WorkloadCheck::judge(BoundCell& cell, const std::string& baseline_file, CellResult& result) {
  if (is_on()) {
    check(cell, baseline_file, result);
  } else {
    result.notes["check"] = "off";
    mark_unused(why_part_is_unused(cell), result);
  }
  mark_unused(report_swaps(cell, result), result);
  mark_unused(why_unused(cell), result);
  if (!cell.switches_left().empty()) {
    result.warnings.emplace_back(fmt::format(
        "its override or context manager leaves libtorch's {} changed; that was put back "
        "each time, or the other backends would have had it too",
        join(cell.switches_left(), " and ")));
  }
  const char* passed_over = cell.selection() ? cell.selection()->passed_over.load() : nullptr;
  if (passed_over != nullptr && result.status != Status::unused) {
    result.warnings.emplace_back(
        fmt::format("some attention did not run on this kernel: {}", passed_over), "passed_over");
  }
  if (cell.selection() && cell.selection()->had_dropout) {
    result.warnings.emplace_back("attention ran with dropout; is the model in training mode?");
  }
}

}  // namespace torchlap::detail
