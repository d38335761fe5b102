#include "checks/fingerprints.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <ranges>

#include "checks/loss.hpp"
#include "checks/output_watch.hpp"
#include "checks/rows.hpp"
#include "core/digest.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "tensors/autocast.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::detail {
namespace {

/// Files hold no more digits than matter.
double with_digits(double value, int digits) {
  return std::isfinite(value) ? parse_real(fmt::format("{:.{}g}", value, digits)).value_or(0) : 0;
}

/// Gives `visit` the rows of a matrix as doubles on the CPU, a few megabytes at a time.
void for_each_row(const at::Tensor& rows,
                  const std::function<void(std::span<const double>)>& visit) {
  constexpr std::int64_t kValuesAtOnce = 1 << 20;
  const std::int64_t width = std::min(rows.size(1), kValuesAtOnce);
  for (const at::Tensor& some_rows : rows.split(kValuesAtOnce / width)) {
    for (const at::Tensor& piece : some_rows.split(width, 1)) {
      const at::Tensor values = piece.cpu().to(at::kDouble).contiguous();
      const auto length = static_cast<std::size_t>(values.size(1));
      for (std::int64_t row = 0; row < values.size(0); ++row) {
        visit({values.const_data_ptr<double>() + row * length, length});
      }
    }
  }
}

/// A value such as the dtype's lowest, which marks places and would drown all else. NaN if there is
/// none.
double mask_value_in(const at::Tensor& rows) {
  constexpr double kMaskOverValues = 100;
  double lowest = 0;
  double largest_other = 0;
  for_each_row(rows, [&](std::span<const double> row) {
    for (const double value : row) {
      if (std::isfinite(value) && value != lowest) {
        largest_other = std::max(largest_other,
                                 std::abs(value < lowest ? std::exchange(lowest, value) : value));
      }
    }
  });
  const bool is_mask =
      largest_other > 0 && -lowest >= std::max(kLeastSentinel, kMaskOverValues * largest_other);
  return is_mask ? lowest : std::numeric_limits<double>::quiet_NaN();
}

/// A count sketch: each value is added, with a sign that its place draws, to one of 16 sums. Values
/// that are neighbours never share a sum, so none of a small output can cancel another.
class Sketch {
 public:
  void add(double value, bool is_masked) {
    const std::size_t place = count_++ % kSums;
    bits_ = place == 0 ? random_() : bits_;
    const double sign = static_cast<double>((bits_ >> place) & 1U) * 2 - 1;
    (is_masked ? masks_ : sums_)[(place + (bits_ >> kSums)) % kSums] +=
        is_masked ? sign : sign * value;
    squares_ += is_masked ? 0 : value * value;
  }

  /// The root mean square, with masked places as zeros.
  double size() const { return std::sqrt(squares_ / static_cast<double>(count_)); }

  /// A masked place counts as a value of the usual size, so that a mask which moves shows.
  std::vector<double> projections() const {
    std::vector<double> all(kSums);
    for (std::size_t i = 0; i < kSums; ++i) {
      const double sum = sums_.at(i) - (size() > 0 ? size() : 1) * masks_.at(i);
      all[i] = with_digits(sum / std::sqrt(static_cast<double>(count_)), 6);
    }
    return all;
  }

 private:
  static constexpr std::size_t kSums = 16;

  std::mt19937_64 random_;  // the standard fixes its sequence
  std::uint64_t bits_ = 0;
  std::size_t count_ = 0;
  std::array<double, kSums> sums_{};
  std::array<double, kSums> masks_{};
  double squares_ = 0;
};

OutputFingerprint fingerprint_of(const std::string& name, const at::Tensor& output) {
  OutputFingerprint fingerprint{.type = c10::str(output.scalar_type(), output.sizes())};
  const at::Tensor stored =
      (output.is_complex() ? at::view_as_real(output.resolve_conj()) : output).detach();
  const bool is_pixels = holds_pixels(name, output);
  if (stored.numel() == 0 || (!stored.is_floating_point() && !is_pixels)) {
    const at::Tensor bytes = stored.cpu().contiguous();
    fingerprint.digest =
        bytes_digest({static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()});
    return fingerprint;
  }
  // The offset of a row of logits means nothing, and can dwarf the rest.
  const bool has_offsets = holds_logits(name, output);
  const at::Tensor rows = stored.reshape({-1, has_offsets ? stored.size(-1) : stored.numel()});
  const double mask = mask_value_in(rows);
  const auto is_masked = [&](double value) { return !std::isfinite(value) || value == mask; };
  Sketch sketch;
  double squares_with_offsets = 0;
  for_each_row(rows, [&](std::span<const double> row) {
    double sum = 0;
    double count = 0;
    for (const double value : row | std::views::filter(std::not_fn(is_masked))) {
      sum += value;
      squares_with_offsets += value * value;
      ++count;
    }
    const double offset = has_offsets ? sum / std::max(count, 1.0) : 0;
    for (const double value : row) {
      sketch.add(value - offset, is_masked(value));
    }
  });
  fingerprint.size = with_digits(sketch.size(), 6);
  fingerprint.sketch = sketch.projections();
  // The least change in a float can round to another byte.
  const double epsilon = epsilon_of(stored.scalar_type());
  const double rounding =
      is_pixels ? 0.5
                : epsilon * std::sqrt(squares_with_offsets / static_cast<double>(rows.numel()));
  fingerprint.tolerance =
      fingerprint.size > 0 ? std::max(rounding / fingerprint.size, std::sqrt(epsilon)) : 0;
  return fingerprint;
}

}  // namespace

Fingerprints fingerprints_of(const Outputs& outputs) {
  const NoAutocast exact;
  Fingerprints fingerprints;
  for (const auto& [name, output] : outputs) {
    if (is_plain(output)) {
      fingerprints[valid_utf8(name)] = fingerprint_of(name, output);
    }
  }
  return fingerprints;
}

void allow_for_precision(CellResult& cell) {
  double epsilon = epsilon_of(at::kFloat);
  for (const std::string& word :
       words(cell.identity.get("dtype", ""))) {  // as "fp32 with bf16 autocast"
    if (const ElementType* type = element_type_named(word)) {
      epsilon = std::max(epsilon, type->epsilon);
    }
  }
  // TF32 rounds the factors of products as fp16 does, but sums and stores in fp32. libtorch allows
  // it in convolutions by default, so nearly every GPU run has this limit, and it must stay useful.
  constexpr double kTf32Epsilon = 1e-5;
  if (cell.identity.get("tf32_matmul", false)) {
    epsilon = std::max(epsilon, epsilon_of(at::kHalf));
  } else if (cell.identity.get("tf32_convolution", false)) {
    epsilon = std::max(epsilon, kTf32Epsilon);
  }
  // Two runs each have their own rounding, as where the check compares rows of logits.
  constexpr double kTwoRuns = 1.5;
  for (auto& [name, fingerprint] : cell.outputs) {
    fingerprint.tolerance =
        with_digits(kTwoRuns * std::max(fingerprint.tolerance, std::sqrt(epsilon)) +
                        cell.metric("tolerance").value_or(0),
                    2);
  }
}

}  // namespace torchlap::detail
