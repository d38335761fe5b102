#include "results/paired_calls_json.hpp"

#include <algorithm>
#include <cmath>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Far past any real share of a run, and small enough that no sum of squares overflows.
constexpr double kMaxPairedValue = 1e15;

bool are_in_range(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double one) { return std::abs(one) <= kMaxPairedValue; });
}

}  // namespace

Json paired_calls_to_json(const PairedCalls& paired) {
  if (!paired.mixed_runs.empty()) {
    Json object = {{"baseline", paired.baseline}};
    object.update(Json::parse(paired.mixed_runs));
    return object;
  }
  Json parts = Json::array();
  for (const PartRounds& part : paired.parts) {
    parts.push_back({{"part", part.part}, {"extra", part.extra}});
  }
  return {{"baseline", paired.baseline},     {"baseline_s", paired.baseline_s},
          {"calls", paired.calls},           {"parts", std::move(parts)},
          {"run_ratios", paired.run_ratios}, {"clock_doubt", paired.clock_doubt},
          {"target", paired.target}};
}

PairedCalls paired_calls_from_json(const Json& object) {
  PairedCalls paired{.baseline = object.at("baseline")};
  if (object.contains("crossovers")) {
    Json observations = object;
    observations.erase("baseline");
    paired.mixed_runs = dump_json(observations);
    return paired;
  }
  paired.baseline_s = object.at("baseline_s");
  paired.calls = json_count(object.at("calls"), "calls");
  paired.target = object.value("target", "");
  paired.clock_doubt = object.at("clock_doubt");
  object.at("run_ratios").get_to(paired.run_ratios);
  for (const Json& part : object.at("parts").get_ref<const Json::array_t&>()) {
    paired.parts.push_back({part.at("part"), part.at("extra")});
  }
  const auto fits = [&](const PartRounds& part) {
    return part.extra.size() == paired.run_ratios.size() && are_in_range(part.extra);
  };
  if (paired.run_ratios.empty() || paired.parts.empty() ||
      !std::ranges::all_of(paired.parts, fits)) {
    throw InputError(
        R"("paired_calls" needs "parts", with an "extra" for each of its "run_ratios")");
  }
  if (std::ranges::min(paired.run_ratios) <= 0 || paired.baseline_s < 1e-12 ||
      paired.clock_doubt < 0) {
    throw InputError(
        R"("paired_calls" needs "run_ratios" and "baseline_s" above 0, and "clock_doubt" from 0)");
  }
  return paired;
}

}  // namespace torchlap::detail
