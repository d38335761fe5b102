#include "timing/profiler.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

namespace kineto = torch::autograd::profiler;
using kineto::KinetoEvent;

bool is_stage(const KinetoEvent& event) {
  return event.scope() == static_cast<std::uint8_t>(at::RecordScope::USER_SCOPE);
}

/// On a GPU: kernels, without copies and without the stages' own shadows on the device's timeline.
std::vector<const KinetoEvent*> work_events(const std::vector<KinetoEvent>& events, bool on_gpu) {
  std::set<std::string> stages;
  for (const KinetoEvent& event : events) {
    if (is_stage(event)) {
      stages.insert(event.name());
    }
  }
  std::vector<const KinetoEvent*> found;
  for (const KinetoEvent& event : events) {
    const std::string name = event.name();
    if ((event.deviceType() == c10::kCUDA) == on_gpu && !stages.contains(name) &&
        !name.starts_with("Memcpy") && !name.starts_with("Memset")) {
      found.push_back(&event);
    }
  }
  return found;
}

std::vector<OperatorTime> own_times(std::vector<const KinetoEvent*> events, bool nested) {
  std::ranges::sort(events, {}, [](const KinetoEvent* e) {
    return std::tuple(e->startThreadId(), e->startNs(), ~e->durationNs());
  });
  std::map<std::string, OperatorTime> by_name;
  std::vector<const KinetoEvent*> enclosing;
  for (const KinetoEvent* event : events) {
    while (!enclosing.empty() && (enclosing.back()->endNs() <= event->startNs() ||
                                  enclosing.back()->startThreadId() != event->startThreadId())) {
      enclosing.pop_back();
    }
    const double seconds = static_cast<double>(event->durationNs()) * 1e-9;
    OperatorTime& time = by_name[event->name()];
    time = {event->name(), time.calls + 1, time.seconds + seconds};
    if (!enclosing.empty()) {
      by_name[enclosing.back()->name()].seconds -= seconds;
    }
    if (nested) {
      enclosing.push_back(event);
    }
  }
  std::vector<OperatorTime> times;
  times.reserve(by_name.size());
  for (auto& [name, time] : by_name) {
    times.push_back(std::move(time));
  }
  std::ranges::sort(times, std::greater(), &OperatorTime::seconds);
  return times;
}

}  // namespace

Profile profile_work(c10::Device device, const std::function<void()>& work,
                     const std::filesystem::path& trace_file) {
  using torch::profiler::impl::ActivityType;
  const torch::profiler::impl::ProfilerConfig config(torch::profiler::impl::ProfilerState::KINETO,
                                                     /*report_input_shapes=*/!trace_file.empty());
  std::set activities{ActivityType::CPU};
  if (device.is_cuda()) {
    activities.insert(ActivityType::CUDA);
  }
  synchronize(device);
  kineto::prepareProfiler(config, activities);
  kineto::enableProfiler(config, activities);
  try {
    work();
    synchronize(device);
  } catch (...) {
    kineto::disableProfiler();
    throw;
  }
  const std::unique_ptr<kineto::ProfilerResult> result = kineto::disableProfiler();
  if (!trace_file.empty()) {
    std::filesystem::create_directories(trace_file.parent_path());
    std::filesystem::remove(trace_file);
    result->save(trace_file);
    if (!std::filesystem::exists(trace_file)) {
      throw Error("the profiler could not write " + trace_file.string());
    }
  }
  const std::vector<const KinetoEvent*> events = work_events(result->events(), device.is_cuda());
  return {device.is_cuda() ? std::ssize(events) : 0, own_times(events, !device.is_cuda())};
}

}  // namespace torchlap::detail
