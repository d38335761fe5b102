#pragma once

#include <string>
#include <vector>

#include "torchlap/core/params.hpp"

namespace torchlap {

/// One piece of work that every backend does: some prompts, a kernel case, a suite entry.
struct Workload {
  /// What reports call it. It must be unique in its study.
  std::string name{};
  /// For the pipeline to read. A pipeline that takes no text needs none.
  std::vector<std::string> prompts{};
  /// Sizes and settings for the pipeline to read. A backend's parameters are laid over them.
  Params params{};
  /// False times this workload without checking its outputs.
  bool check = true;
  /// Those of `params` that the study's axes have set. Results add them to the name.
  Params point{};
};

}  // namespace torchlap
