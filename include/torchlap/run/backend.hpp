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

namespace detail {
struct Replacement;
}

/// What an Override is told about the cell that it is applied for.
struct OverrideContext {
  /// The study's device.
  c10::Device device;
  /// The cell's parameters.
  const Params& params;
};

/// Changes some ambient state, and returns a guard whose destruction changes it back. It is applied
/// anew, untimed, around `Pipeline::bind`, the checks, each sample and the probes. It may throw
/// Unsupported.
using Override = std::function<std::shared_ptr<void>(const OverrideContext&)>;

/// One way to run the same work.
struct Backend {
  /// What reports call it, and what `Study::backends` chooses it by.
  std::string name{};
  /// Laid over the workload's. One that nothing reads makes the cell `unused`.
  Params params{};
  /// Takes over the pipeline's attention calls.
  std::optional<attention::Kernel> attention{};
  /// Applied in this order, and undone in reverse.
  std::vector<Override> overrides{};
  /// Environment variables to set before libtorch starts. That needs `--isolate backend`; otherwise
  /// the cell is `skipped`, unless they already have these values.
  std::map<std::string, std::string> environment{};
  /// Alternatives, each laid over `params`. On each workload a short study finds the fastest one
  /// that is right, and that one is then timed afresh.
  std::vector<Params> configurations{};
  /// Its swaps, which `swap_operator` and `swap_layer` make. Their type is not API.
  std::vector<std::shared_ptr<const detail::Replacement>> replacements{};
};

/// Both at once, named "a+b". Where they clash, the second holds. Their configurations multiply,
/// and more than 256 throws InputError.
TORCHLAP_API Backend operator+(Backend first, const Backend& second);

/// Reads a backend's name: parts joined by "+", each one of `defined`, an attention kernel,
/// `name=value`, `name=a|b|c` (configurations), `env.NAME=value`, or a swap of an operator or a
/// layer for a loaded operator: `aten::gelu=ns::op` or `layer.PATTERN=ns::op`. "default" changes
/// nothing. Throws InputError, listing the known names.
TORCHLAP_API Backend parse_backend(const std::string& text,
                                   const std::vector<Backend>& defined = {});

/// Loads a shared library that registers operators. Throws InputError.
TORCHLAP_API void load_library(const std::filesystem::path& file);

}  // namespace torchlap
