#include <ATen/ATen.h>

#include "gpu/gpu.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

TEST_CASE("cuDNN's TF32 excuses a convolution, and no layer after it", "[gpu]") {
  const at::Device device = real_gpu();
  const at::Tensor image = at::randn({4, 64, 32, 32}, device);
  const at::Tensor filters = at::randn({64, 64, 3, 3}, device);
  Study study("layers", {.device = device, .rounds = 1, .console = false});
  study.pipeline([&](const Workload& workload) {
    const auto factor = workload.params.get<double>("factor", 1);
    return layer(
        "model",
        [&](const at::Tensor& x) {
          const at::Tensor mixed =
              layer("conv", [&](const at::Tensor& y) { return at::conv2d(y, filters); }, x);
          return layer("act", [&](const at::Tensor& y) { return at::gelu(y) * factor; }, mixed);
        },
        image);
  });
  const Results results = study.backends({"default", "tf32=off", "factor=1.001"}).run();
  CHECK(results.cells[1].status == Status::ok);
  CHECK(results.cells[2].status == Status::wrong);
  CHECK_THAT(results.cells[2].reason, ContainsSubstring("model.act"));
}

}  // namespace
}  // namespace torchlap::testing
