#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/attention/kernel.hpp"
#include "torchlap/core/params.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

struct OverrideContext {
  c10::Device device;
  /// The cell's parameters.
  const Params& params;
};

/// Changes some ambient state, and returns a guard whose destruction changes it back. It is applied
/// around each sample, untimed. It may throw Unsupported.
using Override = std::function<std::shared_ptr<void>(const OverrideContext&)>;

/// One way to run the same work.
struct Backend {
  std::string name{};
  /// Laid over the workload's. One that nothing reads makes the cell `unused`.
  Params params{};
  /// Takes over the pipeline's attention calls.
  std::optional<attention::Kernel> attention{};
  std::vector<Override> overrides{};
  /// Set before libtorch starts, which needs `--isolate backend`.
  std::map<std::string, std::string> environment{};
  /// Alternatives, each laid over `params`. On each workload a short study finds the fastest one
  /// that is right, and that one is then timed afresh.
  std::vector<Params> configurations{};
};

/// Both at once, named "a+b". Where they clash, the second holds.
TORCHLAP_API Backend operator+(Backend first, const Backend& second);

/// Reads a backend's name: parts joined by "+", each one of `defined`, an attention kernel,
/// `name=value`, `name=a|b|c` (configurations) or `env.NAME=value`. "default" changes nothing.
/// Throws InputError, listing the known names.
TORCHLAP_API Backend parse_backend(const std::string& text,
                                   const std::vector<Backend>& defined = {});

/// Loads a shared library that registers operators. Throws InputError.
TORCHLAP_API void load_library(const std::filesystem::path& file);

}  // namespace torchlap
