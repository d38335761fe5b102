#pragma once

#include <sys/resource.h>

#include <exception>
#include <optional>

namespace torchlap::detail {

/// Whether an allocation failed, on any device.
bool is_out_of_memory(const std::exception& error);

/// While it lives, this process cannot allocate more than the machine now has free. Linux would
/// grant more, and kill the process when it is used.
class HostMemoryLimit {
 public:
  HostMemoryLimit();
  HostMemoryLimit(const HostMemoryLimit&) = delete;
  HostMemoryLimit& operator=(const HostMemoryLimit&) = delete;
  ~HostMemoryLimit();

 private:
  std::optional<rlimit> before_;
};

}  // namespace torchlap::detail
