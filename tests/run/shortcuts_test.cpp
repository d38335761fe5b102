#include "checks/shortcuts.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <catch2/generators/catch_generators_range.hpp>

#include "support/catch.hpp"
#include "support/simulated_device.hpp"

namespace torchlap::testing {
namespace {

/// The microseconds that a kernel takes on an input.
using Cost = std::function<double(const at::Tensor&)>;

class Doubling final : public detail::Call {
 public:
  explicit Doubling(Cost cost) : cost_(std::move(cost)) {}

  const char* kind() const override { return "doubling"; }
  std::string describe() const override { return ""; }
  detail::CallSize size() const override { return {}; }
  detail::OutputForm output_form() const override {
    return {at::DimVector(input_.sizes()), at::kFloat, at::kCPU};
  }
  std::vector<detail::CallInput> inputs() const override { return {{"input", input_}}; }
  at::Tensor run_on(const detail::Tensors& tensors) const override {
    detail::ops_for(at::kCPU).spin_host(Seconds(1e-6 * cost_(tensors[0])));
    return 2 * tensors[0];
  }
  detail::Expected expect(const detail::Tensors& tensors,
                          const at::Tensor& /*rows*/) const override {
    return {.exact = 2 * tensors[0].to(at::kDouble)};
  }

 private:
  Cost cost_;
  at::Tensor input_ = at::arange(64.0);
};

bool is_taken_to_remember(Cost cost, std::uint64_t seed) {
  detail::DeviceOps& real = detail::ops_for(at::kCPU);
  const auto restore = c10::make_scope_exit([&] { detail::set_device_ops(at::kCPU, real); });
  detail::set_device_ops(at::kCPU, SimulatedDevice::fresh());
  return detail::test_recall(Doubling(std::move(cost)), {.seed = seed}).fault.has_value();
}

TEST_CASE("a kernel whose time depends on its call's place is not taken to remember") {
  const int period = GENERATE(range(2, 9));
  const int seed = GENERATE(range(0, 10));
  for (int first = 0; first < period; ++first) {
    CAPTURE(period, first, seed);
    const Cost slow_in_turn = [period, calls = first](const at::Tensor&) mutable {
      return ++calls % period == 0 ? 30 : 10;
    };
    CHECK_FALSE(is_taken_to_remember(slow_in_turn, seed));
  }
}

TEST_CASE("a kernel that is slow on huge values is not taken to remember") {
  const Cost cost = [](const at::Tensor& x) { return x.abs().max().item<double>(); };
  CHECK_FALSE(is_taken_to_remember(cost, GENERATE(range(0, 10))));
}

TEST_CASE("a kernel that is quick on its last input remembers") {
  const Cost cost = [last = at::zeros(1)](const at::Tensor& x) mutable {
    return at::equal(std::exchange(last, x.clone()), x) ? 10 : 15;
  };
  CHECK(is_taken_to_remember(cost, GENERATE(range(0, 10))));
}

}  // namespace
}  // namespace torchlap::testing
