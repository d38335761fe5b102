#include "support/catch.hpp"
#include "support/fake_runner.hpp"
#include "support/warnings.hpp"

namespace torchlap::detail {
namespace {

/// Its load gives `identity`, and crashes if there is none.
struct IdentifiedRunner : FakeRunner {
  IdentifiedRunner() : FakeRunner([](const std::string&) { return 0.5; }) {
    plan.settings.rounds = 2;
  }
  Loaded load() override {
    if (identity.empty()) {
      throw ProcessLost(Status::crashed, "it aborted");
    }
    return {.identity = identity};
  }

  Params identity;
};

TEST_CASE("finished cells are kept only where the load shows the same work") {
  IdentifiedRunner runner;
  runner.identity.set("libtorch", "2.11");
  const Results first = runner.run();
  const Schedule again{.resumed = first.cells, .resumed_identity = first.identity};
  CHECK(runner.run(again).exit_status() == 0);

  runner.identity.set("libtorch", "2.14");
  CHECK_THROWS_WITH(runner.run(again), ContainsSubstring("libtorch is '2.11' in that run"));

  runner.identity = Params();
  const Results crashed = runner.run(again);
  CHECK(crashed.exit_status() == 1);
  CHECK(crashed.identity == first.identity);
  CHECK(testing::mentions(crashed.errors, "it aborted"));
}

}  // namespace
}  // namespace torchlap::detail
