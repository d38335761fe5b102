#include <ATen/ATen.h>

#include "support/catch.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

/// Fills a cache with attention before each run, as a decoding benchmark does.
struct AttendsInReset : Pipeline {
  struct Run : Trial {
    void reset() override { at::scaled_dot_product_attention(prompt, prompt, prompt); }
    Outputs run(Lap& /*lap*/) override {
      return {{"y", attends ? at::scaled_dot_product_attention(token, token, token) : token + 1}};
    }
    at::Tensor prompt = at::ones({1, 2, 128, 16});
    at::Tensor token = at::ones({1, 2, 1, 16});
    bool attends = false;
  };
  std::unique_ptr<Trial> bind(const Cell& cell) override {
    auto run = std::make_unique<Run>();
    run->attends = cell.workload.params.get<bool>("attends");
    return run;
  }
};

TEST_CASE("attention in an untimed reset is no share of the run") {
  const Results results = Study("test", {.rounds = 1, .console = false})
                              .pipeline(std::make_shared<AttendsInReset>())
                              .backends({"native"})
                              .workload("with", {}, {{"attends", true}})
                              .workload("without", {}, {{"attends", false}})
                              .run();
  REQUIRE(results.cell("without", "native").status == Status::ok);
  CHECK_FALSE(results.cell("without", "native").metric("attention_share"));
  const double share = results.cell("with", "native").metric("attention_share").value();
  CHECK((share > 0 && share <= 100));
}

}  // namespace
}  // namespace torchlap::testing
