#include "run/cell_binder.hpp"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "core/files.hpp"
#include "run/attempt.hpp"
#include "run/override_effects.hpp"
#include "run/part_effects.hpp"
#include "tensors/seeded_defaults.hpp"

namespace torchlap::detail {
namespace {

void require_environment(const Backend& backend) {
  for (const auto& [name, value] : backend.environment) {
    if (environment_variable(name.c_str()) != value) {
      throw Unsupported(
          fmt::format("it sets {} before libtorch starts, which needs --isolate backend", name));
    }
  }
}

bool has_unread_dtype(const Params& params) {
  return std::ranges::count(params.unread(), kDtypePart) > 0;
}

}  // namespace

at::ScalarType CellBinder::dtype_of(const Backend& backend) const {
  return parts_of(workload_, backend.params).dtype.value_or(timing_.dtype);
}

void CellBinder::bind(Backend backend, std::unique_ptr<BoundCell>& cell, CellResult& result) {
  require_environment(backend);
  const at::ScalarType dtype = dtype_of(backend);
  const c10::OptionalStreamGuard guard(timing_.device().is_cpu() ? std::nullopt
                                                                 : std::optional(timing_.stream));
  result.second_copy = &pipelines_.in_dtype(dtype) != study_.pipeline.get();
  if (result.second_copy) {
    result.notes["second_copy"] = dtype_name(dtype);
    const Warning warning = second_copy_warning(dtype);
    if (std::ranges::count(result.warnings, warning) == 0) {  // a profile binds the cell again
      result.warnings.push_back(warning);
    }
  }
  if (const Backend* remade = pipelines_.remade_backend(backend.name, dtype)) {
    backend.overrides = remade->overrides;
    backend.attention = remade->attention;
    backend.replacements = remade->replacements;
  }
  // Also for a cell that fails to bind: `needs_copy_after_all` asks which of its parameters were
  // read.
  const auto keep_params = c10::make_scope_exit([&] {
    if (cell) {
      result.params = cell->cell().workload.params;
    }
  });
  bind_as_given(std::move(backend), cell);
}

void CellBinder::bind_as_given(Backend backend, std::unique_ptr<BoundCell>& cell) {
  backend.configurations.clear();
  const BuiltInParts parts = parts_of(workload_, backend.params);
  const at::ScalarType dtype = dtype_of(backend);
  Pipeline& pipeline = pipelines_.in_dtype(dtype);
  const std::tuple key(reinterpret_cast<std::uintptr_t>(&pipeline), dtype, parts.autocast);
  cell = std::make_unique<BoundCell>(timing_, std::move(backend), workload_,
                                     shared_.try_emplace(key, timing_.device()).first->second);
  if (parts.dtype && pipelines_.loads_any_dtype()) {
    cell->cell().workload.params.get(kDtypePart, "");
  }
  std::optional<SeededDefaults> seeded;
  if (study_.varies(kDtypePart) || study_.varies(kAutocastPart)) {
    seeded.emplace(timing_.device(), timing_.seed + 1);  // each precision must draw the same inputs
  }
  cell->bind(pipeline);
}

void CellBinder::judge_overrides(BoundCell& cell, CellResult& result) {
  const Backend& backend = cell.cell().backend;
  const at::ScalarType dtype = cell.cell().dtype;
  if (result.status != Status::ok || backend.overrides.empty()) {
    return;
  }
  OverrideSetup setup{.origin = ModelOrigin::own_pipeline,
                      .original = study_.backend_named(backend.name),
                      .bind = [this](Backend variant) {
                        std::unique_ptr<BoundCell> bound;
                        bind_as_given(std::move(variant), bound);
                        return bound;
                      }};
  setup.original.params.update(backend.params).set(kDtypePart, dtype_name(timing_.dtype));
  if (pipelines_.remade_backend(backend.name, dtype) != nullptr) {
    setup.origin = ModelOrigin::remade_study;
  } else if (&pipelines_.in_dtype(dtype) != study_.pipeline.get()) {
    setup.origin = ModelOrigin::copied_pipeline;
  }
  // An override that changes the outputs has an effect.
  const bool may_be_idle = result.metric("error").value_or(0) == 0 || cell.selection();
  if (dtype == timing_.dtype && !may_be_idle) {
    return;
  }
  if (const std::optional<std::string> why = dtype == timing_.dtype
                                                 ? why_override_is_idle(cell, setup)
                                                 : why_override_misses_model(cell, setup)) {
    result.status = Status::unused;
    result.reason = *why;
  }
}

void CellBinder::ask_for_copy_before_overrides(Backend backend) {
  const at::ScalarType dtype = dtype_of(backend);
  if (backend.overrides.empty() || !pipelines_.can_ask_for(dtype)) {
    return;
  }
  backend.overrides.clear();
  std::unique_ptr<BoundCell> bare;
  attempt(timing_.device(), workload_, backend.name, bare, [&] {
    bind_as_given(backend, bare);
    why_part_is_unused(*bare);  // it reads each part that took effect
  });
  if (bare && has_unread_dtype(bare->cell().workload.params)) {
    pipelines_.ask_for(dtype);
  }
}

bool CellBinder::needs_copy_after_all(const CellResult& result) {
  if (result.status == Status::ok || result.status == Status::pending ||
      !has_unread_dtype(result.params)) {
    return false;
  }
  const auto dtype = parts_of(workload_, result.params).dtype;
  return dtype && study_.varies(kDtypePart) && pipelines_.ask_for(*dtype);
}

}  // namespace torchlap::detail
