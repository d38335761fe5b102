#include "run/memory_limit.hpp"

#include <c10/util/Exception.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <new>
#include <string_view>

#include "calls/swap.hpp"
#include "core/machine.hpp"
#include "core/out_of_memory.hpp"

namespace torchlap::detail {
namespace {

/// What RLIMIT_DATA limits, or 0 if it is not known.
rlim_t data_segment_bytes() {
  std::array<rlim_t, 6> pages{};
  std::ifstream statm("/proc/self/statm");
  for (rlim_t& field : pages) {
    statm >> field;
  }
  return pages.back() * static_cast<rlim_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace

bool is_out_of_memory(const std::exception& error) {
  // The CPU's allocator has no exception of its own, and TorchScript keeps only the text.
  constexpr std::array<std::string_view, 4> kMessages{"can't allocate memory", "out of memory",
                                                      "STATUS_ALLOC_FAILED", "std::bad_alloc"};
  const std::string text = message_of(error);
  return dynamic_cast<const OutOfMemory*>(&error) != nullptr ||
         dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         std::ranges::any_of(kMessages, [&](std::string_view message) {
           return text.find(message) != std::string_view::npos;
         });
}

HostMemoryLimit::HostMemoryLimit() {
  const rlim_t used = data_segment_bytes();
  const std::int64_t available = available_host_bytes();
  rlimit limit{};
  if (used > 0 && available > 0 && ::getrlimit(RLIMIT_DATA, &limit) == 0) {
    before_ = limit;
    limit.rlim_cur = std::min(limit.rlim_cur, used + static_cast<rlim_t>(available));
    ::setrlimit(RLIMIT_DATA, &limit);
  }
}

HostMemoryLimit::~HostMemoryLimit() {
  if (before_) {
    ::setrlimit(RLIMIT_DATA, &*before_);
  }
}

}  // namespace torchlap::detail
