#include "run/fingerprints.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>
#include <random>

#include "core/digest.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "run/loss.hpp"
#include "run/output_watch.hpp"
#include "tensors/autocast.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::detail {
namespace {

/// Files hold no more digits than matter.
double with_digits(double value, int digits) {
  return parse_real(fmt::format("{:.{}g}", value, digits)).value_or(0);
}

/// What is not finite, or is a mask such as the dtype's lowest value, would drown all else.
at::Tensor masked_places(const at::Tensor& values) {
  constexpr double kMinMask = 1e4;
  constexpr double kMaskOverValues = 100;
  const at::Tensor odd = values.isfinite().logical_not_();
  const at::Tensor finite = values.masked_fill(odd, 0);
  const auto lowest = finite.min().item<double>();
  const at::Tensor masks = finite == lowest;
  const auto largest_other = finite.masked_fill(masks, 0).abs_().max().item<double>();
  const bool has_masks =
      largest_other > 0 && -lowest >= std::max(0.99 * kMinMask, kMaskOverValues * largest_other);
  return has_masks ? odd | masks : odd;
}

/// A count sketch: each value is added, with a sign that its place draws, to one of 16 sums. Values
/// that are neighbours never share a sum, so none of a small output can cancel another.
std::vector<double> sketch_of(std::span<const double> values) {
  constexpr std::size_t kSums = 16;
  std::vector<double> sums(kSums);
  std::mt19937_64 random;  // the standard fixes its sequence
  for (std::size_t start = 0; start < values.size(); start += kSums) {
    const std::uint64_t bits = random();
    for (std::size_t i = 0; i < std::min(kSums, values.size() - start); ++i) {
      sums[(i + (bits >> kSums)) % kSums] +=
          ((bits >> i) & 1U) != 0 ? values[start + i] : -values[start + i];
    }
  }
  for (double& sum : sums) {
    sum = with_digits(sum / std::sqrt(static_cast<double>(values.size())), 6);
  }
  return sums;
}

OutputFingerprint fingerprint_of(const std::string& name, const at::Tensor& output) {
  OutputFingerprint fingerprint{.type = c10::str(output.scalar_type(), output.sizes())};
  const at::Tensor stored = real_values(output).contiguous();
  const bool is_pixels = holds_pixels(name, output);
  if (stored.numel() == 0 || (!stored.is_floating_point() && !is_pixels)) {
    fingerprint.digest =
        bytes_digest({static_cast<const char*>(stored.const_data_ptr()), stored.nbytes()});
    return fingerprint;
  }
  const auto root_mean_square = [](const at::Tensor& values) {
    return values.norm().item<double>() / std::sqrt(static_cast<double>(values.numel()));
  };
  const at::Tensor wide = stored.to(at::kDouble);
  const at::Tensor masked = masked_places(wide);
  at::Tensor values = wide.masked_fill(masked, 0);
  // The least change in a float can round to another byte.
  const double rounding =
      is_pixels ? 0.5 : epsilon_of(stored.scalar_type()) * root_mean_square(values);
  if (holds_logits(name, output)) {  // a row's offset means nothing, and can dwarf the rest
    values -= values.sum(-1, true) / masked.logical_not().sum(-1, true).clamp_min(1);
    values.masked_fill_(masked, 0);
  }
  const double size = root_mean_square(values);
  values.masked_fill_(masked, size > 0 ? -size : -1);  // so that a mask which moves shows
  fingerprint.size = with_digits(root_mean_square(values), 6);
  fingerprint.sketch =
      sketch_of({values.const_data_ptr<double>(), static_cast<std::size_t>(values.numel())});
  fingerprint.tolerance =
      size > 0
          ? std::max(rounding / size, is_pixels ? 0 : std::sqrt(epsilon_of(stored.scalar_type())))
          : 0;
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
  if (cell.identity.get("tf32_matmul", false) || cell.identity.get("tf32_convolution", false)) {
    epsilon = std::max(epsilon, epsilon_of(at::kHalf));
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
