#include "workers/protocol.hpp"

#include "core/strings.hpp"
#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

template <class Message>
std::string fields_of() {
  const Json message = Message();
  std::vector<std::string> names;
  for (const auto& field : message.items()) {
    names.push_back(field.key());
  }
  return join(names, " ");
}

TEST_CASE("a protocol version keeps the fields of its messages") {
  INFO("When a message changes, raise kProtocolVersion, and then give its new fields here.");
  REQUIRE(kProtocolVersion == 4);
  CHECK(fields_of<AxisPoint>() == "workload values");
  CHECK(fields_of<Column>() == "metric title");
  CHECK(fields_of<StageTime>() == "name seconds count");
  CHECK(fields_of<Settings>() ==
        "budget rounds min_warm_up delay seed require default_budget pairing quality explain");
  CHECK(fields_of<BackendPlan>() == "name params environment");
  CHECK(fields_of<WorkloadPlan>() == "name params point");
  CHECK(fields_of<Plan>() ==
        "study backends workloads columns settings identity has_reporters sweep warnings console");
  CHECK(fields_of<Loaded>() == "seconds environment profiles identity");
  CHECK(fields_of<CellRequest>() == "workload backend baseline_file configuration candidate");
  CHECK(fields_of<Prepared>() ==
        "cell batchable wants_lead_in unpairable configurations wants_hold timed_calls "
        "can_be_watched");
  CHECK(fields_of<Slot>() == "backend calls kept short_calls marked candidate calls_of watched");
  CHECK(fields_of<Timeline>() == "parts steps seconds");
  CHECK(fields_of<Sample>() ==
        "seconds metrics stages flags throttled status reason timeline hold_failed watched");
  CHECK(fields_of<WatchedTime>() ==
        "layer name kind calls seconds host_seconds idle_seconds least_seconds parent");
}

}  // namespace
}  // namespace torchlap::detail
