#pragma once

#include <string>
#include <vector>

#include "torchlap/core/params.hpp"

namespace torchlap {

/// One piece of work that every backend does: some prompts, a kernel case, a suite entry.
struct Workload {
  std::string name{};
  std::vector<std::string> prompts{};
  Params params{};
  /// False times this workload without checking its outputs.
  bool check = true;
  /// Those of `params` that the study's axes have set. Results add them to the name.
  Params point{};
};

}  // namespace torchlap
