#include "torchlap/models/diffusion.hpp"

#include "gpu/gpu.hpp"
#include "torchlap/run/study.hpp"

TEST_CASE("Qwen-Image runs on CUDA, where flash declines only the padded batch", "[gpu]") {
  torchlap::Params params{{"width", std::int64_t{256}}, {"height", std::int64_t{256}}};
  params.set("steps", std::int64_t{2}).set("negative_prompt", std::string("mist"));
  torchlap::Study study("diffusion", {.device = torchlap::testing::last_gpu(),
                                      .check = torchlap::testing::kernels_compute(),
                                      .rounds = 1,
                                      .console = false});
  study.pipeline(torchlap::models::diffusion_pipeline())
      .backends({"native", "flash", "flash_varlen", "xformers"})
      .workload("single", {"a fox"}, params)
      .workload("batch", {"a fox", "a harbour town at dawn, seen from a hill"}, params);
  const torchlap::Results results = study.run();
  REQUIRE(results.cells.size() == 8);
  for (const torchlap::CellResult& cell : results.cells) {
    INFO(cell.workload << " on " << cell.backend << ": " << cell.reason);
    const bool declines = cell.workload == "batch" && cell.backend == "flash";
    CHECK(cell.status == (declines ? torchlap::Status::skipped : torchlap::Status::ok));
  }
}
