#pragma once

#include <algorithm>

#include "results/results_json.hpp"
#include "schedule/runner.hpp"

// What a runner takes and gives, as JSON. Both ends are of one protocol version, so a message has
// every field of its struct, by the field's name.

// As NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE, which before 3.11.3 does not keep the order of keys.
#define TORCHLAP_MESSAGE(Type, ...)                                                   \
  inline void to_json(detail::Json& nlohmann_json_j, const Type& nlohmann_json_t) {   \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))          \
  }                                                                                   \
  inline void from_json(const detail::Json& nlohmann_json_j, Type& nlohmann_json_t) { \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__))        \
  }

// NOLINTBEGIN(bugprone-macro-parentheses): a type takes none
// A type that goes as these two expressions write `value` and read `json`.
#define TORCHLAP_MESSAGE_FIELD(Type, written, read)                                            \
  template <>                                                                                  \
  struct nlohmann::adl_serializer<Type> {                                                      \
    static void to_json(torchlap::detail::Json& json, const Type& value) { json = (written); } \
    static void from_json(const torchlap::detail::Json& json, Type& value) { value = (read); } \
  }
// NOLINTEND(bugprone-macro-parentheses)

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  template <class Json>
  static void to_json(Json& json, const std::optional<T>& value) {
    json = value ? Json(*value) : Json();
  }
  template <class Json>
  static void from_json(const Json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional(json.template get<T>());
  }
};

namespace torchlap::detail {
using Metrics = std::map<std::string, Metric>;
}  // namespace torchlap::detail

// JSON has no infinity.
TORCHLAP_MESSAGE_FIELD(torchlap::Seconds, std::min(value.count(), 1e18),
                       torchlap::Seconds(json.get<double>()));
TORCHLAP_MESSAGE_FIELD(torchlap::Params, torchlap::detail::to_json(value),
                       torchlap::detail::params_from_json(json));
TORCHLAP_MESSAGE_FIELD(torchlap::CellResult, torchlap::detail::to_json(value),
                       torchlap::detail::cell_from_json(json));
TORCHLAP_MESSAGE_FIELD(torchlap::detail::Metrics, torchlap::detail::to_json(value),
                       torchlap::detail::metrics_from_json(json));

namespace torchlap {

TORCHLAP_MESSAGE(AxisPoint, workload, values)
TORCHLAP_MESSAGE(Column, metric, title)
TORCHLAP_MESSAGE(StageTime, name, seconds, count)

namespace detail {

TORCHLAP_MESSAGE(Settings, budget, rounds, min_warm_up, delay, seed, require, default_budget,
                 pairing, quality, explain)
TORCHLAP_MESSAGE(BackendPlan, name, params, environment)
TORCHLAP_MESSAGE(WorkloadPlan, name, params, point)
TORCHLAP_MESSAGE(Plan, study, backends, workloads, columns, settings, identity, has_reporters,
                 sweep, warnings, console)
TORCHLAP_MESSAGE(Loaded, seconds, environment, profiles, identity)
TORCHLAP_MESSAGE(CellRequest, workload, backend, baseline_file, configuration, candidate)
TORCHLAP_MESSAGE(Prepared, cell, batchable, wants_lead_in, unpairable, configurations, wants_hold,
                 timed_calls, can_be_watched)
TORCHLAP_MESSAGE(Slot, backend, calls, kept, short_calls, marked, candidate, calls_of, watched)
TORCHLAP_MESSAGE(WatchedTime, layer, name, kind, calls, seconds, host_seconds, idle_seconds,
                 least_seconds, parent)
TORCHLAP_MESSAGE(Timeline, parts, steps, seconds)
TORCHLAP_MESSAGE(Sample, seconds, metrics, stages, flags, throttled, status, reason, timeline,
                 hold_failed, watched)

}  // namespace detail
}  // namespace torchlap
