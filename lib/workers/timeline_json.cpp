#include <algorithm>
#include <cmath>

#include "core/json_count.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {

Json to_json(const Timeline& timeline) {
  return {{"parts", timeline.parts}, {"steps", timeline.steps}, {"seconds", timeline.seconds}};
}

Timeline timeline_from_json(const Json& object) {
  Timeline timeline{.parts = object.at("parts"), .seconds = object.at("seconds")};
  if (std::ranges::any_of(timeline.seconds, [](double time) { return std::abs(time) > 1e6; })) {
    throw InputError("a timeline holds a time of more than a million seconds");
  }
  const auto last_part = static_cast<RunStep>(kCallStart + 1 - std::ssize(timeline.parts));
  for (const Json& step : object.at("steps").get_ref<const Json::array_t&>()) {
    timeline.steps.push_back(json_count(step, "steps", last_part));
  }
  return timeline;
}

MarkedSteps marked_steps_from_json(const Json& list) {
  MarkedSteps marked;
  for (const Json& step : list.get_ref<const Json::array_t&>()) {
    marked.push_back(json_count<std::int32_t>(step, "marked"));
  }
  return marked;
}

}  // namespace torchlap::detail
