// A reporter of one's own: a line for each comparison, beside the usual reports.
#include <ATen/ATen.h>

#include <iostream>
#include <memory>
#include <torchlap/torchlap.hpp>

class OneLineReporter : public torchlap::Reporter {
 public:
  void end(const torchlap::Results& results) override {
    for (const torchlap::Comparison& c : results.comparisons) {
      std::cout << c.workload << ": " << c.backend << " runs at " << c.speedup
                << " times the speed of " << c.baseline << " (" << to_string(c.verdict) << ")\n";
    }
  }
};

int main() {
  const at::Tensor x = at::randn({1, 4, 256, 64});  // batch, heads, tokens, head size
  torchlap::Study study("attention", {.budget = torchlap::Seconds(0.5)});
  study
      .pipeline(
          [&](const torchlap::Workload&) { return at::scaled_dot_product_attention(x, x, x); })
      .backends({"math", "flash"})
      .workload("short", {})
      .reporter(std::make_shared<OneLineReporter>());
  return study.run().exit_status();
}
