#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace torchlap::detail {

/// The operators that `work` calls on this thread, not counting those that they call in turn.
std::int64_t count_operator_calls(const std::function<void()>& work);
/// Their names, with those of the operators that they call in turn.
std::set<std::string> operators_called(const std::function<void()>& work);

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
