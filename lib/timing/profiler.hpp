#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace torchlap::detail {

struct OperatorTime {
  std::string name;
  std::int64_t calls = 0;
  /// On a GPU a kernel's time; on the CPU an operator's, less that of the operators inside it.
  double seconds = 0;
};

struct Profile {
  std::int64_t kernel_launches = 0;
  /// The slowest first.
  std::vector<OperatorTime> operators;
};

/// Runs `work` under libtorch's profiler, which on a GPU slows the process from then on. Writes a
/// trace that Perfetto reads, unless `trace_file` is empty.
Profile profile_work(c10::Device device, const std::function<void()>& work,
                     const std::filesystem::path& trace_file);

}  // namespace torchlap::detail
