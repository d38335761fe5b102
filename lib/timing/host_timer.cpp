#include "timing/device_ops.hpp"
#include "torchlap/timing/timer.hpp"

namespace torchlap {
namespace {

class HostTimer : public Timer {
 public:
  explicit HostTimer(c10::Device device) : device_(device), ops_(detail::ops_for(device)) {}

  Timing measure(const Body& body, std::int64_t calls) override {
    synchronize(device_);
    const Seconds start = ops_.now();
    for (std::int64_t i = 0; i < calls; ++i) {
      body();
    }
    const Seconds issued = ops_.now();
    if (device_.is_cpu()) {
      return {.elapsed = issued - start};
    }
    synchronize(device_);
    return {.elapsed = ops_.now() - start, .host = issued - start};
  }

  std::string name() const override { return "host"; }
  bool removes_launch_gaps() const override { return false; }
  bool pairs_by_calls() const override { return true; }

 private:
  c10::Device device_;
  detail::DeviceOps& ops_;
};

}  // namespace

std::unique_ptr<Timer> host_timer(const TimerContext& context) {
  return std::make_unique<HostTimer>(context.stream.device());
}

}  // namespace torchlap
