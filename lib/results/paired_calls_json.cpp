#include <algorithm>

#include "core/json_count.hpp"
#include "results/results_json.hpp"

namespace torchlap::detail {
namespace {

/// Thirty years, so that no sum of observations overflows.
constexpr std::int64_t kMaxNanoseconds = 1'000'000'000'000'000'000;

std::vector<std::int64_t> nanoseconds_at(const Json& object, const char* key) {
  std::vector<std::int64_t> values;
  for (const Json& value : object.at(key).get_ref<const Json::array_t&>()) {
    values.push_back(json_count(value, key, -kMaxNanoseconds));
  }
  return values;
}

CallStratum stratum_from_json(const Json& object) {
  CallStratum stratum{object.at("part"), json_count<std::int64_t>(object.at("count"), "count", 1),
                      nanoseconds_at(object, "inside_ns"), nanoseconds_at(object, "after_ns")};
  if (stratum.inside_ns.empty() ||
      (!stratum.after_ns.empty() && stratum.after_ns.size() != stratum.inside_ns.size())) {
    throw InputError(R"("inside_ns" must have entries, and "after_ns" as many or none)");
  }
  return stratum;
}

}  // namespace

Json to_json(const PairedCalls& paired) {
  Json strata = Json::array();
  for (const CallStratum& stratum : paired.strata) {
    strata.push_back({{"part", stratum.part},
                      {"count", stratum.count},
                      {"inside_ns", stratum.inside_ns},
                      {"after_ns", stratum.after_ns}});
  }
  return {{"baseline", paired.baseline},
          {"crossovers", paired.crossovers},
          {"baseline_s", paired.baseline_s},
          {"run_noise", paired.run_noise},
          {"strata", std::move(strata)}};
}

PairedCalls paired_calls_from_json(const Json& object) {
  PairedCalls paired{object.at("baseline"), json_count(object.at("crossovers"), "crossovers"),
                     object.at("baseline_s"), object.at("run_noise")};
  for (const Json& stratum : object.at("strata").get_ref<const Json::array_t&>()) {
    paired.strata.push_back(stratum_from_json(stratum));
  }
  if (paired.baseline_s < 1e-12 || paired.run_noise < 0 || paired.strata.empty()) {
    throw InputError(
        R"("paired_calls" needs a "baseline_s" above 0, a "run_noise" from 0, and "strata")");
  }
  return paired;
}

}  // namespace torchlap::detail
