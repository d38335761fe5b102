#pragma once

#include <functional>
#include <string>
#include <vector>

#include "torchlap/core/seconds.hpp"
#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// Names the step that is about to start, and gives it the whole timeout. "" is for a wait that is
/// no step, and has the time that a worker has to start.
using BeginStep = std::function<void(const std::string& step)>;
/// Gives an exit status. `is_shown` is whether anyone sees what it prints.
using Task = std::function<int(const BeginStep&, bool is_shown)>;

/// How the task of `run_in_worker` ended.
struct TaskEnd {
  /// `ok` if the task returned, and else `crashed` or `timeout`.
  Status status = Status::ok;
  /// What it returned, or 1 if it crashed or timed out.
  int exit_status = 0;
  /// The last step that it began, or "".
  std::string step{};
  /// How the worker ended, unless `ok`.
  std::string reason{};
};

/// Runs work that is no study, and that may crash or hang, in a worker: this executable, started
/// again with `arguments`, which must lead it to this call. There the call runs `task`, and returns
/// an empty TaskEnd. What the task prints passes through, unless `on_step` is given its steps
/// instead. Throws InputError or Error as it does.
TORCHLAP_API TaskEnd run_in_worker(const std::vector<std::string>& arguments, Seconds step_timeout,
                                   const Task& task, const BeginStep& on_step = {});

}  // namespace torchlap
