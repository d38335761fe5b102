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
  /// It computes on one call in `period`, and gives that output again on the others.
  Doubling(Cost cost, int period, int earlier_calls)
      : cost_(std::move(cost)), period_(period), calls_(earlier_calls) {}

  const char* kind() const override { return "doubling"; }
  std::string describe() const override { return ""; }
  detail::CallSize size() const override { return {}; }
  detail::OutputForm output_form() const override {
    return {at::DimVector(input_.sizes()), at::kFloat, at::kCPU};
  }
  std::vector<detail::CallInput> inputs() const override { return {{"input", input_}}; }
  at::Tensor run_on(const detail::Tensors& tensors) const override {
    detail::ops_for(at::kCPU).spin_host(Seconds(1e-6 * cost_(tensors[0])));
    output_ = calls_++ % period_ == 0 ? 2 * tensors[0] : output_;
    return output_;
  }
  detail::Expected expect(const detail::Tensors& tensors,
                          const at::Tensor& /*rows*/) const override {
    return {.exact = 2 * tensors[0].to(at::kDouble)};
  }

 private:
  Cost cost_;
  int period_;
  mutable int calls_;
  at::Tensor input_ = at::arange(64.0);
  mutable at::Tensor output_ = 2 * input_;
};

bool is_taken_to_remember(Cost cost, int seed, int period = 1) {
  detail::DeviceOps& real = detail::ops_for(at::kCPU);
  const auto restore = c10::make_scope_exit([&] { detail::set_device_ops(at::kCPU, real); });
  detail::set_device_ops(at::kCPU, SimulatedDevice::fresh());
  return detail::test_recall(Doubling(std::move(cost), period, seed),
                             {.seed = static_cast<std::uint64_t>(seed)})
      .fault.has_value();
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

TEST_CASE("a kernel that is quick on an input that it has had once, or twice, remembers") {
  const int needed = GENERATE(1, 2);
  const Cost cost = [needed, last = at::zeros(1), seen = 0](const at::Tensor& x) mutable {
    seen = at::equal(std::exchange(last, x.clone()), x) ? seen + 1 : 0;
    return seen >= needed ? 10 : 15;
  };
  CHECK(is_taken_to_remember(cost, GENERATE(range(0, 10))));
}

TEST_CASE("a kernel that computes on one call in a few remembers") {
  const int period = GENERATE(range(2, 9));
  const int seed = GENERATE(range(0, 10));
  CAPTURE(period, seed);
  CHECK(is_taken_to_remember([](const at::Tensor&) { return 10; }, seed, period));
}

}  // namespace
}  // namespace torchlap::testing
