#pragma once

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// How some work on a cell ended.
struct Attempt {
  Status status = Status::ok;
  std::string reason;
  /// Such a cell is skipped, even once it has been timed.
  bool out_of_memory = false;
};

/// Turns an exception of `work` on the backend's `cell`, which it may bind, into a status. Throws
/// Stopped, or ProcessLost if the device no longer works.
Attempt attempt(at::Device device, const Workload& workload, const std::string& backend,
                const std::unique_ptr<BoundCell>& cell, const std::function<void()>& work);

}  // namespace torchlap::detail
