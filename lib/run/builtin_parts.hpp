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

inline constexpr const char* kToleranceParam = "tolerance";

/// The backend's part `tolerance`, if it is a relative error. This does not count as reading it.
std::optional<double> tolerance_of(const Backend& backend);
/// Whether the pipeline or its kernel has read that parameter, and so may act on it.
bool has_read_tolerance(const Cell& cell);
/// Throws InputError for any other value, unless the pipeline has read it as a parameter of its
/// own.
void require_valid_tolerance(const Cell& cell);

/// Sets libtorch's CPU threads, unless it has so many.
void use_threads(int threads);
// Each holds on this thread until the result is destroyed, and is null if nothing is to change.
std::shared_ptr<void> apply_autocast(const BuiltInParts& parts, at::Device device);
std::shared_ptr<void> apply_inference_mode(const BuiltInParts& parts);
/// Drops the weights that autocast has converted, as leaving `torch.autocast` does.
void clear_autocast_cache();

}  // namespace torchlap::detail
