#pragma once

#include <memory>
#include <optional>

#include "tensors/dtypes.hpp"
#include "torchlap/run/pipeline.hpp"

// The backend parts that every study has: `threads`, `dtype`, `autocast` and `inference_mode`.
namespace torchlap::detail {

inline constexpr const char* kThreadsPart = "threads";
inline constexpr const char* kDtypePart = "dtype";
inline constexpr const char* kAutocastPart = "autocast";
inline constexpr const char* kInferenceModePart = "inference_mode";

/// One cell's. A value that is not valid is left out, as the pipeline may give it a meaning.
struct BuiltInParts {
  std::optional<int> threads{};
  std::optional<at::ScalarType> dtype{};
  std::optional<at::ScalarType> autocast{};
  /// For `autocast=off`.
  bool no_autocast = false;
  std::optional<bool> inference_mode{};

  /// The coarser of `dtype` and `autocast`.
  std::optional<at::ScalarType> coarsest() const;
};

/// From a backend's parameters and the workload's axes, without reading them. A workload's other
/// parameters are the pipeline's alone.
BuiltInParts parts_of(const Workload& workload, const Params& backend_params);

/// Sets libtorch's CPU threads, unless it has so many.
void use_threads(int threads);
// Each holds on this thread until the result is destroyed, and is null if nothing is to change.
std::shared_ptr<void> apply_autocast(const BuiltInParts& parts, at::Device device);
std::shared_ptr<void> apply_inference_mode(const BuiltInParts& parts);
/// Drops the weights that autocast has converted, as leaving `torch.autocast` does.
void clear_autocast_cache();

}  // namespace torchlap::detail
