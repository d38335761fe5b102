#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "torchlap/run/pipeline.hpp"

namespace torchlap::python {

/// Finds the context managers that took no effect: under them, a run has the operators of the
/// baseline, or of an earlier backend that differs only in its context managers.
class ContextEffect {
 public:
  explicit ContextEffect(const Cell& cell);

  /// Calls `run` once, if some backend of the workload has a context manager. The baseline's turn
  /// is the first.
  void probe(const std::function<void()>& run, CellResult& result) const;

 private:
  struct Shared;

  const Cell& cell_;
  std::vector<const void*> contexts_;
  bool changes_values_ = false;
  std::shared_ptr<Shared> shared_;
};

}  // namespace torchlap::python
