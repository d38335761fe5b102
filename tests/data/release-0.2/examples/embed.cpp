#include <ATen/ATen.h>

#include <torchlap/torchlap.hpp>

int main() {
  const at::Device device = torchlap::parse_device("auto");
  const at::Tensor x = at::randn({2, 8, 256, 64}).to(device, torchlap::default_dtype(device));
  const auto model = [&](const torchlap::Workload& workload) {  // your inference code, unchanged
    const at::Tensor batch = x.narrow(0, 0, std::ssize(workload.prompts));
    return at::scaled_dot_product_attention(batch, batch, batch);
  };

  torchlap::Study study("my-model", {.device = device});
  study.pipeline(model)
      .backends({"native", "math", "cudnn"})
      .workload("single", {"a cat"})
      .workload("batch", {"a cat", "a detailed painting of mountains"});
  return study.run().exit_status();
}
