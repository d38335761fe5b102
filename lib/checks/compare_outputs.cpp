#include "checks/compare_outputs.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "checks/loss.hpp"
#include "checks/output_watch.hpp"
#include "checks/rows.hpp"
#include "results/statistics.hpp"
#include "tensors/autocast.hpp"
#include "tensors/dtypes.hpp"
#include "tensors/quality.hpp"

namespace torchlap::detail {
namespace {

/// One row of both sides, without the sentinels that they share.
struct RowPair {
  RowPair(std::span<const double> own, std::span<const double> right) {
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (!is_shared_sentinel(own[i], right[i])) {
        places.push_back(static_cast<std::int64_t>(i));
        ours.push_back(own[i]);
        theirs.push_back(right[i]);
        largest = std::isfinite(right[i]) ? std::max(largest, std::abs(right[i])) : largest;
      }
    }
  }

  void remove_means() {
    for (std::vector<double>* row : {&ours, &theirs}) {
      const double offset = mean(*row);
      for (double& value : *row) {
        value -= offset;
      }
    }
  }

  std::vector<std::int64_t> places;
  std::vector<double> ours;
  std::vector<double> theirs;
  double largest = 0;
};

/// The RMS of a row's errors and of its values. A few huge values are first scaled down with their
/// errors, so that they cannot set the limit for all the others.
struct RowSizes {
  explicit RowSizes(const RowPair& row) {
    std::vector<double> sizes(row.theirs.size());
    std::ranges::transform(row.theirs, sizes.begin(), [](double value) { return std::abs(value); });
    const auto cut = sizes.begin() + (std::ssize(sizes) - 1) * 98 / 100;
    std::ranges::nth_element(sizes, cut);
    // In a row of probabilities the few are all that matters.
    const double huge = std::max(4 * *cut, std::ranges::max(sizes) / 300);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const double scale = std::abs(row.theirs[i]) > huge ? huge / std::abs(row.theirs[i]) : 1;
      error += std::pow(scale * (row.ours[i] - row.theirs[i]), 2);
      size += std::pow(scale * row.theirs[i], 2);
    }
    error = std::sqrt(error / static_cast<double>(sizes.size()));
    size = std::sqrt(size / static_cast<double>(sizes.size()));
  }

  double error = 0;
  double size = 0;
};

/// One test of one row.
struct RowError {
  std::int64_t row;
  RowSizes sizes;
  /// What storing the values in their dtype adds, where their mean was removed.
  double stored_rounding = 0;
};

std::optional<std::string> worst_row(const std::vector<RowError>& rows, double share) {
  std::vector<double> sizes;
  for (const RowError& row : rows) {
    if (row.sizes.size > 0) {
      sizes.push_back(row.sizes.size);
    }
  }
  // A row that is far smaller than most may be so because its terms cancelled.
  const double least = sizes.empty() ? 0 : median(std::move(sizes)) / 2;
  const auto excess = [&](const RowError& row) {
    const double limit = std::hypot(share * std::max(row.sizes.size, least), row.stored_rounding);
    return row.sizes.error == 0 ? 0 : row.sizes.error / limit;
  };
  const auto worst = std::ranges::max_element(rows, {}, excess);
  if (worst == rows.end() || excess(*worst) <= 1) {
    return std::nullopt;
  }
  return fmt::format("differs throughout row {}, by {:.2g} times what rounding explains",
                     worst->row, excess(*worst));
}

/// `offset_is_free` is for logits, which give the same probabilities with any offset.
std::optional<std::string> float_difference(const at::Tensor& output, const at::Tensor& expected,
                                            double epsilon, double width, bool offset_is_free) {
  // The mean of a long row can dwarf all that the row says: GPT-2's logits lie near -100.
  constexpr std::int64_t kLongRow = 256;
  const at::Tensor ours = as_rows(output, at::kDouble);
  const at::Tensor theirs = as_rows(expected, at::kDouble);
  const auto length = static_cast<std::size_t>(ours.size(1));
  const double share = width * std::sqrt(epsilon);
  std::vector<RowError> whole;
  std::vector<RowError> centred;
  std::vector<double> largest;
  // Each row's worst element, and the limit for it that its own row sets.
  std::vector<std::pair<Mismatch, double>> elements;
  for (std::int64_t r = 0; r < ours.size(0); ++r) {
    RowPair row({ours.const_data_ptr<double>() + r * length, length},
                {theirs.const_data_ptr<double>() + r * length, length});
    if (row.ours.empty()) {
      continue;
    }
    const RowSizes sizes(row);
    const bool is_finite = std::isfinite(sizes.error);
    if (is_finite && offset_is_free) {
      row.remove_means();
    }
    Mismatch worst;
    double furthest = 0;
    double scale = 0;
    for (std::size_t i = 0; i < row.ours.size(); ++i) {
      scale = std::isfinite(row.theirs[i]) ? std::max(scale, std::abs(row.theirs[i])) : scale;
      if (const double error = std::abs(row.ours[i] - row.theirs[i]); !(error <= furthest)) {
        furthest = std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
        worst = {r * ours.size(1) + row.places[i], row.ours[i], row.theirs[i]};
      }
    }
    largest.push_back(scale);
    elements.emplace_back(worst, share * scale + (offset_is_free ? 2 * epsilon * row.largest : 0));
    if (is_finite && !offset_is_free) {
      whole.push_back({r, sizes});
    }
    if (is_finite && (offset_is_free || ours.size(1) >= kLongRow)) {
      row.remove_means();
      // Rounding two right rows sets them up to 0.41 epsilon of their length apart.
      centred.push_back(
          {r, RowSizes(row), (offset_is_free ? 0.7 : 2) * width * epsilon * sizes.size});
    }
  }
  const double least_limit = largest.empty() ? 0 : share * median(std::move(largest));
  for (const auto& [worst, own_limit] : elements) {
    if (const double limit = std::max(own_limit, least_limit);
        !(std::abs(worst.actual - worst.expected) <= limit)) {
      return fmt::format("differs: {}element {} is {:.6g}, and should be {:.6g} to within {:.2g}",
                         offset_is_free ? "less its row's mean, " : "", worst.index, worst.actual,
                         worst.expected, limit);
    }
  }
  const auto in_whole = worst_row(whole, 1.5 * share);
  return in_whole ? in_whole : worst_row(centred, 1.5 * share);
}

/// Among millions of pixels a few are always far off, at edges. Right kernels in half precision
/// differ by 35 to 40 dB after 50 steps of denoising.
std::optional<std::string> image_difference(const at::Tensor& images, const at::Tensor& right,
                                            double epsilon, double width, bool are_bytes) {
  const double in_half_precision = epsilon >= epsilon_of(at::kBFloat16) ? 0.044 : 0.031;
  // The least change in a float can round to another byte.
  const double allowed = std::min(width, 2.0) * std::min(std::sqrt(epsilon), in_half_precision) +
                         (are_bytes ? 1.0 / 255 : 0);
  const double least = -20 * std::log10(allowed);
  for (std::int64_t i = 0; i < images.size(0); ++i) {
    if (const double decibels = psnr(images[i], right[i]); !(decibels >= least)) {
      return fmt::format("differs: image {} has a PSNR of {:.1f} dB, and rounding leaves {:.1f}", i,
                         decibels, least);
    }
  }
  return std::nullopt;
}

std::optional<std::string> tensor_difference(const std::string& name, const at::Tensor& output,
                                             const at::Tensor& expected, at::ScalarType dtype,
                                             double width) {
  if (!output.defined() || !expected.defined()) {
    return output.defined() == expected.defined()
               ? std::nullopt
               : std::optional<std::string>("is defined on only one side");
  }
  if (output.sizes() != expected.sizes() || output.is_complex() != expected.is_complex()) {
    return c10::str("is ", output.scalar_type(), output.sizes(), ", and should be ",
                    expected.scalar_type(), expected.sizes());
  }
  const at::Tensor ours = real_values(output);
  const at::Tensor theirs = real_values(expected);
  if (are_equal(ours, theirs) || theirs.numel() == 0) {
    return std::nullopt;
  }
  // The coarsest type on the way decides: a backend may compute in half precision on purpose.
  const double epsilon = std::max(
      {epsilon_of(dtype), epsilon_of(output.scalar_type()), epsilon_of(expected.scalar_type())});
  if (const auto images = holds_images(name, theirs) ? as_images(ours) : std::nullopt) {
    return image_difference(*images, as_images(theirs).value(), epsilon, width,
                            !theirs.is_floating_point());
  }
  if (theirs.is_floating_point()) {
    return float_difference(ours, theirs, epsilon, width, holds_logits(name, theirs));
  }
  const auto worst = find_mismatch(ours, theirs, 0);
  if (!worst) {
    return std::nullopt;
  }
  return fmt::format("differs in {} of {} values: element {} is {}, and should be {}", worst->count,
                     theirs.numel(), worst->index, worst->actual, worst->expected);
}

}  // namespace

std::optional<std::string> output_difference(const Outputs& outputs, const Outputs& expected,
                                             at::ScalarType dtype, double width) {
  const NoAutocast exact;
  for (const auto& [name, tensor] : outputs) {
    if (!expected.contains(name)) {
      return fmt::format("'{}' is an output that should not be there", name);
    }
  }
  for (const auto& [name, tensor] : expected) {
    const auto output = outputs.find(name);
    if (output == outputs.end()) {
      return fmt::format("'{}' is missing from the outputs", name);
    }
    if (const auto difference = tensor_difference(name, output->second, tensor, dtype, width)) {
      return fmt::format("'{}' {}", name, *difference);
    }
  }
  return std::nullopt;
}

Outputs named_as(Outputs outputs, const Outputs& names) {
  std::erase_if(outputs, [&](const auto& output) { return !names.contains(output.first); });
  return outputs;
}

bool tokens_differ(const Outputs& outputs, const Outputs& expected) {
  return std::ranges::any_of(expected, [&](const Outputs::value_type& right) {
    const auto own = outputs.find(right.first);
    return own != outputs.end() && is_plain(own->second) && is_plain(right.second) &&
           c10::isIntegralType(right.second.scalar_type(), /*includeBool=*/true) &&
           !holds_images(right.first, right.second) &&
           !are_equal(own->second.cpu(), right.second.cpu());
  });
}

}  // namespace torchlap::detail
