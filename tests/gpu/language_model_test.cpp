#include <ATen/ATen.h>

#include "gpu/gpu.hpp"
#include "torchlap/models/batching.hpp"
#include "torchlap/torchlap.hpp"

namespace {

void require_cells_ok(const torchlap::Results& results) {
  for (const torchlap::CellResult& cell : results.cells) {
    CAPTURE(cell.workload, cell.backend, cell.reason);
    CHECK(cell.status == torchlap::Status::ok);
  }
}

}  // namespace

TEST_CASE("the fused kernels generate what math does, from uneven prompts", "[gpu]") {
  require_cells_ok(
      torchlap::Study("llm", {.device = torchlap::testing::last_gpu(),
                              .check = torchlap::testing::kernels_compute(),
                              .rounds = 1,
                              .console = false})
          .pipeline(torchlap::models::llm_pipeline({.max_new_tokens = 8}))
          .backends({"math", "native", "flash_varlen", "efficient", "math+kv_cache=off",
                     "native+compile=on", "flash_varlen+compile=on"})
          .workload("batch", {"a", "a much longer prompt"})
          .run());
}

TEST_CASE("the engine computes what padded batches do, also from CUDA graphs", "[gpu]") {
  const torchlap::Results results =
      torchlap::Study("batching", {.device = torchlap::testing::last_gpu(),
                                   .check = torchlap::testing::kernels_compute(),
                                   .rounds = 1,
                                   .console = false})
          .pipeline(torchlap::models::batching_pipeline(
              {.sampling = {.temperature = 1},
               .traffic = {.samples = 12, .add_prefix = true, .return_sequences = 2}}))
          .backends({"padded_batch=4", "native+num_blocks=16", "flash_varlen",
                     "flash_varlen+block_size=256", "flash_varlen+compile=on"})
          .workload("requests")
          .run();
  require_cells_ok(results);
  CHECK_THAT(results.cell("requests", "flash_varlen+compile=on").notes.at("compile"),
             ContainsSubstring("replayed"));
}
