#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchlap/core/params.hpp"
#include "torchlap/core/seconds.hpp"

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// A monotonic clock.
inline Seconds monotonic_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

/// Running totals over all threads of this process.
struct ProcessUse {
  Seconds cpu{};
  /// How often one gave up the CPU of its own accord.
  std::int64_t sleeps = 0;
};
TORCHLAP_API ProcessUse process_use();

/// This process's command line, with the program first.
std::vector<std::string> own_arguments();

TORCHLAP_API std::string cpu_name();
/// Memory that this process could still take, within its cgroup's limit.
TORCHLAP_API std::int64_t available_host_bytes();
/// The versions, CPU, system, time and command line of this process.
TORCHLAP_API Params describe_machine();
/// The "commit" of the git checkout that this process runs in, if any. It starts git.
Params describe_checkout();

}  // namespace torchlap::detail
