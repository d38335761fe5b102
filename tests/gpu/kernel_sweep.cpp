#include "gpu/gpu.hpp"
#include "pipelines/cases/case.hpp"
#include "torchlap/pipelines/kernels.hpp"

TEST_CASE("cuDNN sweeps attention and convolutions", "[gpu]") {
  const auto cases = torchlap::detail::parse_cases(
      "attention batch=2 heads=4 q=256 kv=256 dim=64 causal=0,1 dtype=fp16\n"
      "grouped_conv_fwd 0 1 0 1 1 0 1 2 2 4 32 32 3 3 28 28 1 1 1 1 1 1 0 0\n"
      "grouped_conv_bwd_data 1 1 1 1 0 1 2 2 4 32 32 3 3 28 28 2 2 1 1 1 1 1 1\n"
      "grouped_conv_bwd_weight 5 4 1 1 0 1 2 2 4 32 32 3 3 28 28 1 1 1 1 1 1 1 1 1",
      "cases");
  const auto results = torchlap::kernel_study(cases, {"native", "cudnn"},
                                              {.device = torchlap::testing::last_gpu(),
                                               .check = torchlap::testing::kernels_compute(),
                                               .rounds = 1,
                                               .console = false})
                           .run();
  REQUIRE(results.cells.size() == 10);
  for (const torchlap::CellResult& cell : results.cells) {
    INFO(cell.workload << " on " << cell.backend << ": " << cell.reason);
    CHECK(cell.status == torchlap::Status::ok);
  }
}
