#include "run/probes.hpp"

#include <fmt/format.h>

#include "calls/float_survey.hpp"
#include "calls/observer.hpp"
#include "calls/operators.hpp"
#include "checks/fingerprints.hpp"
#include "core/files.hpp"
#include "run/checked_run.hpp"
#include "run/escaped_attention.hpp"
#include "run/identity.hpp"
#include "run/pairable.hpp"
#include "tensors/seeded_defaults.hpp"
#include "timing/memory_meter.hpp"
#include "timing/profiler.hpp"
#include "torchlap/report/markdown.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

void set_dispatch_count(CellResult& result, std::int64_t count, const char* what) {
  result.metrics["dispatch_count"] = {static_cast<double>(count), "", Better::lower};
  result.notes["dispatch"] = what;
}

std::string operator_table(const Profile& profile) {
  constexpr std::size_t kRows = 20;
  double total = 0;
  for (const OperatorTime& op : profile.operators) {
    total += op.seconds;
  }
  std::vector<std::vector<std::string>> rows;
  for (const OperatorTime& op :
       std::span(profile.operators).first(std::min(kRows, profile.operators.size()))) {
    rows.push_back({op.name, std::to_string(op.calls), fmt::format("{:.3f}", op.seconds * 1e3),
                    fmt::format("{:.1f}%", 100 * op.seconds / total)});
  }
  return markdown_table({"Operator", "Calls", "Own time (ms)", "Share"}, rows);
}

at::ScalarType float_type_of(const Outputs& outputs, at::ScalarType fallback) {
  for (const auto& [name, tensor] : outputs) {
    if (tensor.defined() && tensor.is_floating_point()) {
      return tensor.scalar_type();
    }
  }
  return fallback;
}

/// Peak memory, the dtype that ran, attention outside the kernel and, on the CPU, operator calls.
/// Returns that run's outputs.
Outputs probe_resources(BoundCell& cell, CellResult& result) {
  const at::Device device = cell.cell().device;
  const SeededDefaults seeded(device, cell.cell().seed);
  MemoryUse memory;
  FloatSurvey floats;
  Outputs outputs = cell.run_untimed([&](const auto& run) {
    const auto measure = [&] { floats.watch([&] { memory = measure_memory(device, run); }); };
    if (cell.selection()) {
      const EscapedAttention escaped = find_escaped_attention(cell, measure);
      report_escaped_attention(cell, escaped, result);
      result.kernel_alone = escaped.where.empty() && cell.attention_calls() > 0 &&
                            is_kernel_alone(cell.cell().backend);
    } else {
      measure();
    }
  });
  const std::optional<at::ScalarType> autocast = cell.parts().autocast;
  result.identity.set(
      "dtype",
      dtype_name(
          floats.dtype_that_ran(cell.cell().dtype, autocast, outputs).value_or(cell.cell().dtype)));
  // A timer's own graph is not replayed here.
  if (ops_for(device).holds_graphs(device) && !cell.timer().replays()) {
    result.notes["peak_memory_bytes"] =
        "not known, since the process holds recorded graphs, whose replays allocate nothing";
  } else {
    result.metrics["peak_memory_bytes"] = {static_cast<double>(cell.held_bytes() + memory.peak),
                                           "bytes", Better::lower};
  }
  if (device.is_cpu()) {
    set_dispatch_count(result, floats.outermost_operators, "operator calls");
  }
  return outputs;
}

/// Clocks, temperature, utilisation, other processes, and energy per image or token.
void probe_device(BoundCell& cell, DeviceMonitor& monitor, CellResult& result) {
  // The sensors update about ten times a second, so only sustained work gives a true reading.
  constexpr Seconds kSustained{1};
  DeviceOps& ops = ops_for(cell.cell().device);
  const bool makes_images = result.metrics.contains("images");
  if (const double items = result.metric(makes_images ? "images" : "tokens").value_or(0);
      items > 0) {
    const std::optional<double> before = monitor.energy_joules();
    double runs = 0;
    for (const Seconds end = ops.now() + kSustained; ops.now() < end; ++runs) {
      cell.run_untimed();
    }
    if (const std::optional<double> after = monitor.energy_joules(); before && after) {
      result.metrics[makes_images ? "energy_per_image" : "energy_per_token"] = {
          (*after - *before) / runs / items, "J", Better::lower};
    }
  }
  const DeviceState state = monitor.state();
  if (state.power_limit_w) {
    result.metrics["gpu_power_limit"] = {*state.power_limit_w, "W"};
  }
  if (state.temperature_c) {
    result.metrics["gpu_temperature"] = {*state.temperature_c, "C"};
  }
  if (state.utilization_percent &&
      state.other_processes.value_or(0) == 0) {  // it counts every process's work
    result.metrics["gpu_utilization"] = {*state.utilization_percent, "%"};
  }
  if (state.other_processes > 0) {
    result.warnings.emplace_back(
        fmt::format("other processes are using this device ({})", *state.other_processes),
        "shared_device");
  }
}

void warn_if_launch_bound(CellResult& result) {
  const auto host = result.metric("host_time");
  const auto device = result.metric("median_time");
  if (host && device && *host > 0.9 * *device) {
    result.warnings.emplace_back(
        fmt::format("launch-bound: the host takes {:.0f}% of the device's time to issue the work "
                    "or wait for it, so faster kernels may gain little",
                    100 * *host / *device),
        "launch_bound");
  }
}

}  // namespace

void probe_cell(BoundCell& cell, const ProbeSetup& setup, CellResult& result) {
  const at::Device device = cell.cell().device;
  const BoundCell::BackendScope backend_scope(cell);
  if (setup.monitor != nullptr) {
    probe_device(cell, *setup.monitor, result);
  }
  if (setup.is_baseline) {
    probe_attention(cell, setup.options.capture_cases, result);
    if (setup.options.save_call > 0) {
      save_attention_call(cell, setup.options.save_call, setup.options.call_folder, result);
    }
  }
  if (setup.options.save_call > 0) {
    save_swapped_calls(cell, setup.options.save_call, setup.options.call_folder, result);
  }
  std::optional<std::string> fault =
      setup.checked ? audit_again(cell, setup.options, result) : std::nullopt;
  const Outputs outputs = probe_resources(cell, result);
  result.notes.insert(cell.log().notes().begin(), cell.log().notes().end());
  if (fault = fault ? fault : cell.fault_in(outputs, /*seeded=*/true); fault) {
    throw WrongResult(*fault);
  }
  result.identity.update(cell_identity(cell.cell(), setup.workload, setup.checked, outputs));
  report_lost_calls(cell, result);
  {
    const OperatorsSwapped swapped;
    cell.trial().probe({result, outputs});
  }
  const std::optional<at::ScalarType> autocast = cell.parts().autocast;
  if (autocast) {
    result.identity.set("dtype",
                        fmt::format("{} with {} autocast", result.identity.get("dtype", ""),
                                    dtype_name(*autocast)));
  }
  allow_for_precision(result);
  add_roofline(result, setup.ceilings, autocast.value_or(float_type_of(outputs, cell.cell().dtype)),
               cell.timing().flush ? 0 : static_cast<double>(ops_for(device).cache_bytes(device)));
  warn_if_launch_bound(result);
}

void note_clock(const DeviceClock& clock, Sample& sample) {
  // As nvbench has it. A GPU that works hard sits at its power cap, a little below its default.
  constexpr double kThrottledShare = 0.75;
  if (clock.mhz) {
    sample.metrics["gpu_clock"] = {*clock.mhz, "MHz"};
  }
  if (clock.limited_by.empty()) {
    return;
  }
  if (clock.mhz && clock.default_mhz && *clock.mhz >= kThrottledShare * *clock.default_mhz) {
    sample.flags.push_back(
        fmt::format("the clock was limited ({}), but to no less than 75%", clock.limited_by));
  } else {
    sample.throttled = clock.limited_by;
  }
}

void probe_profile(BoundCell& cell, const std::filesystem::path& trace_folder, CellResult& result) {
  const at::Device device = cell.cell().device;
  const std::string stem = (trace_folder / fmt::format("{}.{}", file_name_for(result.workload),
                                                       file_name_for(result.backend)))
                               .string();
  const std::string trace = trace_folder.empty() ? "" : stem + ".json";
  Profile profile;
  cell.run_untimed();  // the first run makes what later ones reuse
  cell.run_untimed([&](const auto& run) { profile = profile_work(device, run, trace); }, false,
                   LapLog::Stages::traced);
  if (profile.kernel_launches > 0) {
    set_dispatch_count(result, profile.kernel_launches, "kernel launches");
  } else if (device.is_cuda()) {
    result.warnings.emplace_back(
        "the profiler saw no kernel, so there is no dispatch count; CUPTI may be missing or in "
        "use");
  }
  if (!trace.empty()) {
    write_file(stem + ".md", operator_table(profile));
    result.notes["trace"] = fmt::format("{} (top operators: {}.md)", trace, stem);
  }
}

}  // namespace torchlap::detail
