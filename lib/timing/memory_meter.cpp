#include "timing/memory_meter.hpp"

#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace torchlap::detail {
namespace {

namespace profiler = torch::profiler::impl;

/// Both of libtorch's allocators report to the thread's profiler state, so this poses as a profiler
/// that is switched off.
class MemoryMeter : public profiler::ProfilerStateBase {
 public:
  explicit MemoryMeter(c10::Device device)
      : ProfilerStateBase(profiler::ProfilerConfig(profiler::ProfilerState::Disabled,
                                                   /*report_input_shapes=*/false,
                                                   /*profile_memory=*/true)),
        type_(device.type()) {}

  profiler::ActiveProfilerType profilerType() override {
    return profiler::ActiveProfilerType::NONE;
  }

  void reportMemoryUsage(void* address, std::int64_t bytes, std::size_t /*allocated*/,
                         std::size_t /*reserved*/, c10::Device device) override {
    if (device.type() != type_) {
      return;
    }
    const std::scoped_lock lock(state_mutex_);
    if (bytes > 0) {
      blocks_[address] = bytes;
      use_.held += bytes;
      use_.peak = std::max(use_.peak, use_.held);
    } else if (const auto block = blocks_.extract(address)) {
      use_.held -= block.mapped();
    }
  }

  void reportOutOfMemory(std::int64_t /*bytes*/, std::size_t /*allocated*/,
                         std::size_t /*reserved*/, c10::Device /*device*/) override {
    ran_out_ = true;
  }

  MemoryUse use() const { return use_; }
  bool ran_out() const { return ran_out_; }

 private:
  c10::DeviceType type_;
  std::unordered_map<void*, std::int64_t> blocks_;
  MemoryUse use_;
  std::atomic<bool> ran_out_ = false;
};

}  // namespace

MemoryUse measure_memory(c10::Device device, const std::function<void()>& work) {
  const auto meter = std::make_shared<MemoryMeter>(device);
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, meter);
  work();
  return meter->use();
}

bool runs_out_of_memory(const std::function<void()>& work) {
  const auto meter = std::make_shared<MemoryMeter>(c10::Device(c10::kCPU));
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, meter);
  try {
    work();
  } catch (const std::exception&) {
    return meter->ran_out();
  }
  return false;
}

}  // namespace torchlap::detail
