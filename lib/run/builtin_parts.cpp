#include "run/builtin_parts.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include "core/strings.hpp"
#include "tensors/dtypes.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

class AutocastGuard {
 public:
  AutocastGuard(at::DeviceType device, std::optional<at::ScalarType> dtype)
      : device_(device),
        was_enabled_(at::autocast::is_autocast_enabled(device)),
        dtype_before_(at::autocast::get_autocast_dtype(device)) {
    at::autocast::set_autocast_dtype(device, dtype.value_or(dtype_before_));
    at::autocast::set_autocast_enabled(device, dtype.has_value());
  }
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;
  ~AutocastGuard() {
    at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, dtype_before_);
  }

 private:
  at::DeviceType device_;
  bool was_enabled_;
  at::ScalarType dtype_before_;
};

std::optional<at::ScalarType> study_dtype_named(const std::string& text) {
  const ElementType* type = element_type_named(text);
  return type != nullptr && type->is_study_dtype() ? std::optional(type->dtype) : std::nullopt;
}

}  // namespace

std::optional<at::ScalarType> BuiltInParts::coarsest() const { return coarser(dtype, autocast); }

BuiltInParts parts_of(const Workload& workload, const Params& backend_params) {
  constexpr std::int64_t kMaxThreads = 4096;
  // `update` makes a record of reads that is not the cell's.
  const Params params = Params().update(workload.point).update(backend_params);
  BuiltInParts parts{.dtype = study_dtype_named(params.get(kDtypePart, "")),
                     .inference_mode = parse_bool(params.get(kInferenceModePart, ""))};
  if (const auto threads = parse_integer(params.get(kThreadsPart, ""));
      threads && *threads >= 1 && *threads <= kMaxThreads) {
    parts.threads = static_cast<int>(*threads);
  }
  const std::string autocast = params.get(kAutocastPart, "");
  if (const auto dtype = study_dtype_named(autocast); dtype && c10::elementSize(*dtype) == 2) {
    parts.autocast = dtype;
  }
  parts.no_autocast = !parse_bool(autocast).value_or(true);
  return parts;
}

std::optional<double> tolerance_of(const Backend& backend) {
  for (const auto& [name, value] : backend.params.items()) {
    if (name == kToleranceParam) {
      const std::optional<double> error = parse_real(Params::to_string(value));
      return error && *error >= 0 && *error < 1 ? error : std::nullopt;
    }
  }
  return std::nullopt;
}

bool has_read_tolerance(const Cell& cell) {
  const Params& params = cell.workload.params;
  return params.contains(kToleranceParam) &&
         std::ranges::count(params.unread(), kToleranceParam) == 0;
}

void require_valid_tolerance(const Cell& cell) {
  const Params& params = cell.backend.params;
  if (params.contains(kToleranceParam) && !tolerance_of(cell.backend) &&
      !has_read_tolerance(cell)) {
    throw InputError(fmt::format(
        "tolerance is '{}', but must be a relative error from 0 to below 1, such as 0.05 for 5%",
        params.get<std::string>(kToleranceParam)));
  }
}

void use_threads(int threads) {
  if (at::get_num_threads() != threads) {
    at::set_num_threads(threads);
  }
}

std::shared_ptr<void> apply_autocast(const BuiltInParts& parts, at::Device device) {
  if (!parts.autocast && !parts.no_autocast) {
    return nullptr;
  }
  return std::make_shared<AutocastGuard>(device.type(), parts.autocast);
}

std::shared_ptr<void> apply_inference_mode(const BuiltInParts& parts) {
  // InferenceMode(false) would also turn gradients on.
  if (!parts.inference_mode || *parts.inference_mode == c10::InferenceMode::is_enabled()) {
    return nullptr;
  }
  return std::make_shared<c10::InferenceMode>(*parts.inference_mode);
}

void clear_autocast_cache() { at::autocast::clear_cache(); }

}  // namespace torchlap::detail
