#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/task.hpp"
#include "conform_flags.hpp"
#include "subcommands.hpp"

namespace torchlap::command {

/// The commands that repeat a backend's failures in conformance.
class Reruns {
 public:
  /// `arguments` are those that gave the flags.
  Reruns(Arguments arguments, ConformFlags flags, std::string backend, BeginStep begin_step);

  /// Whether a new process fails on these lines. It runs each list once.
  bool fail(const std::vector<std::string>& lines);
  /// The line's command if that fails, and else that of the whole run.
  std::string command(const std::string& line);

 private:
  Arguments arguments_;
  ConformFlags flags_;
  std::string backend_;
  BeginStep begin_step_;
  std::map<std::string, bool> failed_;
};

}  // namespace torchlap::command
