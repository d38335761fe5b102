#pragma once

#include <tuple>

#include "run/bound_cell.hpp"
#include "run/pipeline_copies.hpp"

namespace torchlap::detail {

/// Binds one workload's cells, each to the pipeline and backend that belong to its dtype. It must
/// outlive them.
class CellBinder {
 public:
  CellBinder(const ResolvedStudy& study, PipelineCopies& pipelines, const TimingSetup& timing,
             const Workload& workload)
      : study_(study), pipelines_(pipelines), timing_(timing), workload_(workload) {}

  /// Sets `cell` even if binding then throws. `result` gets its parameters.
  void bind(Backend backend, std::unique_ptr<BoundCell>& cell, CellResult& result);
  at::ScalarType dtype_of(const Backend& backend) const;

  /// Finds out without the backend's overrides whether its dtype needs a copy of the pipeline. They
  /// could make the original look converted, as autocast does, or compile it in vain.
  void ask_for_copy_before_overrides(Backend backend);
  /// Whether a cell ended because the pipeline did not follow its dtype, and a copy is now to be
  /// had. Only a run shows that.
  bool needs_copy_after_all(const CellResult& result);
  /// Marks a cell as unused if an override does nothing or, in another dtype, acts on the study's
  /// own model.
  void judge_overrides(BoundCell& cell, CellResult& result);

 private:
  /// With this very backend.
  void bind_as_given(Backend backend, std::unique_ptr<BoundCell>& cell);

  const ResolvedStudy& study_;
  PipelineCopies& pipelines_;
  const TimingSetup& timing_;
  const Workload& workload_;
  /// By pipeline, dtype and autocast, each of which may change what a maker makes.
  std::map<std::tuple<std::uintptr_t, at::ScalarType, std::optional<at::ScalarType>>, SharedState>
      shared_;
};

}  // namespace torchlap::detail
