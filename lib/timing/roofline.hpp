#pragma once

#include <c10/core/ScalarType.h>
#include <c10/core/Stream.h>

#include <map>
#include <string>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// What this device was measured to do at best. Each figure is measured when first asked for.
class Ceilings {
 public:
  explicit Ceilings(c10::Stream stream) : stream_(stream) {}
  virtual ~Ceilings() = default;

  /// Bytes a second, read and written, to memory beyond the caches.
  virtual double bandwidth();
  /// Floating-point operations a second, in large matrix products.
  virtual double matrix_rate(c10::ScalarType dtype);
  /// Has each figure measured again.
  void forget();

 private:
  c10::Stream stream_;
  /// By the CPU threads, which a backend may change.
  std::map<int, double> bandwidths_;
  std::map<std::pair<c10::ScalarType, std::string>, double> matrix_rates_;
};

/// For a cell that counts "flops" or "bytes", or records "decode_bytes_per_second": adds its share
/// of the nearer ceiling, and a warning if it is above it. Data of at most `cached_bytes` may never
/// leave the cache, so that memory is no ceiling for it.
void add_roofline(CellResult& cell, Ceilings& ceilings, c10::ScalarType dtype, double cached_bytes);

}  // namespace torchlap::detail
