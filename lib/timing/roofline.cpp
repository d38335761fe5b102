#include "timing/roofline.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "results/analysis.hpp"
#include "tensors/autocast.hpp"
#include "timing/device_ops.hpp"
#include "timing/math_mode.hpp"
#include "torchlap/timing/timer.hpp"

namespace torchlap::detail {
namespace {

double best_seconds(c10::Stream stream, const std::function<void()>& work) {
  const std::unique_ptr<Timer> timer =
      (stream.device().is_cpu() ? host_timer : event_timer)({stream});
  const Outputs none;
  double best = std::numeric_limits<double>::infinity();
  for (int i = 0; i < 5; ++i) {
    best = std::min(best, timer
                              ->measure(
                                  [&]() -> const Outputs& {
                                    work();
                                    return none;
                                  },
                                  1)
                              .elapsed.count());
  }
  return best;
}

/// Not constant, since zeros and ones can run faster than real data.
at::Tensor varied(at::IntArrayRef shape, const at::TensorOptions& options) {
  return at::arange(c10::multiply_integers(shape), options.dtype(at::kFloat))
      .sin_()
      .to(options)
      .view(shape);
}

double product_rate(c10::Stream stream, c10::ScalarType dtype) {
  const auto options = at::TensorOptions(stream.device()).dtype(dtype);
  double best = 0;
  for (std::int64_t n = 128; n <= 8192; n *= 2) {
    const at::Tensor matrix = varied({n, n}, options);
    // The same product as a convolution, which goes to another library and can be the faster.
    const at::Tensor image = matrix.view({1, n / 16, 16, n}).permute({0, 3, 1, 2});
    const double seconds =
        std::min(best_seconds(stream, [&] { at::mm(matrix, matrix); }),
                 best_seconds(stream, [&] { at::conv2d(image, matrix.view({n, n, 1, 1})); }));
    best = std::max(best, 2.0 * static_cast<double>(n * n * n) / seconds);
    if (seconds > 0.005) {
      break;
    }
  }
  return best;
}

int threads_at_work(c10::Stream stream) {
  return stream.device().is_cpu() ? at::get_num_threads() : 0;
}

}  // namespace

double Ceilings::bandwidth() {
  const int threads = threads_at_work(stream_);
  if (!bandwidths_.contains(threads)) {
    const c10::Device device = stream_.device();
    // A processor states the cache of all its chiplets together, and a thread reaches only one.
    constexpr std::int64_t kBytesPerThread = 256 << 20;
    const std::int64_t past_cache =
        std::max(4 * ops_for(device).cache_bytes(device), kBytesPerThread);
    const std::int64_t bytes =
        std::min(device.is_cpu() ? std::min(past_cache, threads * kBytesPerThread) : past_cache,
                 available_memory(device) / 4);
    const at::Tensor from = at::ones({bytes / 4}, at::TensorOptions(device).dtype(at::kFloat));
    const at::Tensor to = at::empty_like(from);
    // Reading alone can beat a copy, and decoding only reads.
    bandwidths_[threads] =
        static_cast<double>(bytes) * std::max(2 / best_seconds(stream_, [&] { to.copy_(from); }),
                                              1 / best_seconds(stream_, [&] { from.sum(); }));
  }
  return bandwidths_[threads];
}

double Ceilings::matrix_rate(c10::ScalarType dtype) {
  // TF32 makes fp32 several times faster, and a backend may turn it on or off.
  const std::pair key{dtype, fmt::format("{} {}", threads_at_work(stream_),
                                         dtype == at::kFloat ? math_mode().to_string() : "")};
  if (!matrix_rates_.contains(key)) {
    const NoAutocast in_that_dtype;
    // A CPU kernel may widen half precision, and so beat the half-precision product.
    const bool widens = stream_.device().is_cpu() && c10::elementSize(dtype) < 4;
    matrix_rates_[key] =
        std::max(product_rate(stream_, dtype), widens ? matrix_rate(at::kFloat) : 0);
  }
  return matrix_rates_[key];
}

void Ceilings::forget() {
  bandwidths_.clear();
  matrix_rates_.clear();
}

namespace {

/// Returns the share, in percent.
double set_roofline_share(CellResult& cell, Ceilings& ceilings, c10::ScalarType dtype,
                          double cached_bytes) {
  double share = 0;
  const auto against = [&](double rate, double ceiling, const char* name) {
    cell.metrics[fmt::format("{}_ceiling", name)] = {
        ceiling, std::string_view(name) == "memory" ? "bytes/s" : "1/s"};
    if (100 * rate / ceiling > share) {
      share = 100 * rate / ceiling;
      cell.metrics["roofline_share"] = {share, "%", Better::higher};
      cell.notes["ceiling"] = name;
    }
  };
  if (const auto rate = cell.metric("flops_per_second")) {
    against(*rate, ceilings.matrix_rate(dtype), "compute");
  }
  for (const auto& [rate, size] :
       {std::pair{"bytes_per_second", "bytes"}, {"decode_bytes_per_second", "weight_bytes"}}) {
    if (cell.metric(rate) && cell.metric(size).value_or(cached_bytes + 1) > cached_bytes) {
      against(*cell.metric(rate), ceilings.bandwidth(), "memory");
    }
  }
  return share;
}

}  // namespace

void add_roofline(CellResult& cell, Ceilings& ceilings, c10::ScalarType dtype,
                  double cached_bytes) {
  // The ceilings are measured too, with noise of their own.
  constexpr double kImplausiblePercent = 110;
  double share = set_roofline_share(cell, ceilings, dtype, cached_bytes);
  if (beats_ceiling(cell)) {  // one disturbed measurement must not cost a verdict
    ceilings.forget();
    share = set_roofline_share(cell, ceilings, dtype, cached_bytes);
  }
  if (share > kImplausiblePercent) {
    cell.warnings.emplace_back(fmt::format("{:.0f}% of this device's measured {} ceiling: some "
                                           "work may be skipped, cached or untimed",
                                           share, cell.notes["ceiling"]),
                               "past_ceiling");
  }
}

}  // namespace torchlap::detail
