#pragma once

#include "calls/layers.hpp"
#include "run/bound_cell.hpp"
#include "torchlap/run/study.hpp"

// The untimed runs in which a cell's kernel is audited. The backend must be in force.
namespace torchlap::detail {

/// What such a run showed.
struct AuditedRun {
  Outputs outputs{};
  /// The calls that were audited, and what was found in them.
  std::int64_t calls = 0;
  std::optional<std::string> fault{};
  std::optional<Accuracy> accuracy{};
  /// The kernel errs by more than rounding, which is no fault under a quality bar.
  bool is_only_lossy = false;
  bool noisy = false;
  bool backward = false;

  /// As in Baseline.
  at::ScalarType precision = at::kFloat;
  bool ran_dropout = false;
  LayerRecord layers{};
};

/// The run whose outputs are checked, which it copies. It gives `result` the kernel that ran.
AuditedRun run_checked(BoundCell& cell, const StudyOptions& options, bool records_layers,
                       CellResult& result);

/// After timing: why the kernel is no longer right, or nothing.
std::optional<std::string> audit_again(BoundCell& cell, const StudyOptions& options,
                                       CellResult& result);

/// The trial may write the same tensors again, and so may the next backend.
Outputs copy_of(Outputs outputs);

}  // namespace torchlap::detail
