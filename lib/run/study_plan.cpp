#include "run/study_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "results/quality.hpp"
#include "run/axes.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::detail {
namespace {

void require_sensible(const StudyOptions& options) {
  if (options.budget && !(options.budget->count() >= 0)) {
    throw InputError("the budget must not be negative");
  }
  if (options.rounds && (*options.rounds < 1 || *options.rounds > kMaxStudyRounds)) {
    throw InputError(fmt::format("a study needs at least one round and at most {}, not {}",
                                 kMaxStudyRounds, *options.rounds));
  }
  if (options.threads && *options.threads < 1) {
    throw InputError("a study needs at least one thread");
  }
  if (options.stream &&
      (options.stream->device_type() != options.device.type() ||
       (options.device.has_index() && options.stream->device() != options.device))) {
    throw InputError(fmt::format("the study's stream is on {}, and its device is {}",
                                 options.stream->device().str(), options.device.str()));
  }
}

bool sets_param(const Backend& backend, const std::string& name) {
  return backend.params.contains(name) ||
         std::ranges::any_of(backend.configurations,
                             [&](const Params& params) { return params.contains(name); });
}

void require_no_secret_axis(const std::vector<StudyAxis>& axes) {
  for (const StudyAxis& axis : axes) {
    if (std::ranges::any_of(axis.values, [&](const Params::Value& value) {
          return is_secret(axis.name, Params::to_string(value));
        })) {
      throw InputError(fmt::format(
          "'{}' is named as a secret is, and the values of an axis go into workloads' names",
          axis.name));
    }
  }
}

/// Such a backend would do the same work at every point.
void require_axes_unset(const std::vector<StudyAxis>& axes, const std::vector<Backend>& backends) {
  for (const StudyAxis& axis : axes) {
    for (const Backend& backend : backends) {
      if (sets_param(backend, axis.name)) {
        throw InputError(fmt::format("'{}' is an axis, so the backend '{}' cannot set it",
                                     axis.name, backend.name));
      }
    }
  }
}

}  // namespace

ResolvedStudy::ResolvedStudy(StudyParts parts) : StudyParts(std::move(parts)) {
  if (!pipeline) {
    throw InputError(fmt::format("the study '{}' has no pipeline", name));
  }
  require_sensible(options);
  options.device = resolve_device(options.stream ? options.stream->device() : options.device);
  options.dtype = options.dtype.value_or(default_dtype(options.device));

  if (backends.empty()) {
    backends = {"default"};
  }
  std::map<std::string, int> uses;
  for (const std::string& text : backends) {
    Backend& backend = chosen.emplace_back(parse_backend(text, defined));
    // Cells travel by name, as JSON. A backend against itself is a fair question.
    backend.name = valid_utf8(without_secrets(backend.name));
    if (const int use = ++uses[backend.name]; use > 1) {
      backend.name += fmt::format("#{}", use);
    }
  }
  std::ranges::transform(backends, backends.begin(), without_secrets);
  for (std::string& required : options.require) {
    required = without_secrets(required);
    if (!uses.contains(required)) {
      throw InputError(fmt::format("'{}' is required, but is not among the backends ({})", required,
                                   join(backends, ", ")));
    }
  }

  if (workloads.empty()) {
    workloads = {{.name = "default"}};
  }
  require_axes_unset(axes, chosen);
  require_no_secret_axis(axes);
  workloads = at_each_point(std::move(workloads), axes);
  std::set<std::string> names;
  for (Workload& workload : workloads) {
    workload.name = valid_utf8(workload.name);
    if (!names.insert(full_name(workload)).second) {
      throw InputError(fmt::format("two workloads are named '{}'", full_name(workload)));
    }
  }
}

bool ResolvedStudy::varies(const std::string& param) const {
  return std::ranges::count(axes, param, &StudyAxis::name) > 0 ||
         std::ranges::any_of(chosen,
                             [&](const Backend& backend) { return sets_param(backend, param); });
}

const Backend* ResolvedStudy::find_backend(const std::string& name) const {
  const auto found = std::ranges::find(chosen, name, &Backend::name);
  return found == chosen.end() ? nullptr : &*found;
}

const Backend& ResolvedStudy::backend_named(const std::string& name) const {
  if (const Backend* backend = find_backend(name)) {
    return *backend;
  }
  throw InputError(fmt::format("the study has no backend '{}'", name));
}

Plan ResolvedStudy::plan() const {
  require_valid_quality(options.quality);
  Plan plan{.study = name,
            .columns = columns,
            .settings = {options.budget, options.rounds, options.min_warm_up, options.delay,
                         options.seed, options.require, options.default_budget, options.pairing,
                         options.quality, options.explain},
            .has_reporters = !reporters.empty(),
            .sweep = options.sweep,
            .warnings = warnings,
            .console = options.console};
  std::vector<std::string> backend_names;
  for (const Backend& backend : chosen) {
    plan.backends.push_back({backend.name, backend.params, backend.environment});
    backend_names.push_back(backend.name);
  }
  std::string work;
  for (const Workload& workload : workloads) {
    plan.workloads.push_back({full_name(workload), workload.params});
    if (!workload.point.empty()) {
      plan.workloads.back().point = AxisPoint{workload.name, workload.point};
    }
    work += fmt::format("{}\x1f{}\x1f{}\x1e", workload.name, join(workload.prompts, "\x1f"),
                        Secrets().hide(workload.params).to_string());
  }
  plan.identity =
      Params{{"study", name},
             {"backends", join(backend_names, ",")},
             {"device", options.device.str()},
             {"dtype", dtype_name(*options.dtype)},
             {"seed", std::to_string(options.seed)},
             {"threads", options.threads ? std::to_string(*options.threads) : "default"}};
  plan.identity.update(facts).set(
      "workloads", fmt::format("{} with hash {:016x}", workloads.size(), stable_hash(work)));
  return plan;
}

}  // namespace torchlap::detail
