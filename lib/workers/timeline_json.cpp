#include <cmath>

#include "core/json_count.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {
namespace {

double duration_of(const Json& value) {
  const double seconds = value;
  if (std::abs(seconds) > 1e6) {
    throw InputError("a timeline holds a time of more than a million seconds");
  }
  return seconds;
}

std::int64_t kind_in(const Timeline& timeline, const Json& value) {
  const std::int64_t kind = json_count(value, "kind");
  if (kind >= std::ssize(timeline.parts)) {
    throw InputError("a timeline holds a kind of call that has no part");
  }
  return kind;
}

}  // namespace

Json to_json(const Timeline& timeline) {
  Json calls = Json::array();
  for (const TimedCall& call : timeline.calls) {
    calls.push_back({call.kind, call.by_baseline, call.inside_s, call.after_s});
  }
  Json plans = Json::array();
  for (const TimedPlan& plan : timeline.plans) {
    plans.push_back({plan.number, plan.kind, plan.by_baseline, plan.seconds});
  }
  return {{"parts", timeline.parts},
          {"before_s", timeline.before_s},
          {"calls", std::move(calls)},
          {"plans", std::move(plans)},
          {"wall_s", timeline.wall_s}};
}

Timeline timeline_from_json(const Json& object) {
  Timeline timeline{object.at("parts"), duration_of(object.at("before_s"))};
  for (const Json& call : object.at("calls")) {
    timeline.calls.push_back({kind_in(timeline, call.at(0)), call.at(1), duration_of(call.at(2)),
                              duration_of(call.at(3))});
  }
  for (const Json& plan : object.at("plans")) {
    timeline.plans.push_back({json_count<std::int32_t>(plan.at(0), "number"),
                              kind_in(timeline, plan.at(1)), plan.at(2), duration_of(plan.at(3))});
  }
  timeline.wall_s = duration_of(object.at("wall_s"));
  return timeline;
}

}  // namespace torchlap::detail
