#include "checks/excerpts.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "checks/loss.hpp"
#include "checks/output_watch.hpp"
#include "core/secrets.hpp"
#include "core/unicode.hpp"
#include "report/charts/drawing.hpp"
#include "report/charts/raster.hpp"
#include "tensors/autocast.hpp"
#include "tensors/quality.hpp"

namespace torchlap::detail {
namespace {

/// `image` is [channels, height, width] from 0 to 1.
std::string thumbnail_of(const at::Tensor& image) {
  constexpr double kMaxSide = 192;
  const double scale =
      std::min(kMaxSide / static_cast<double>(std::max(image.size(1), image.size(2))), 1.0);
  const auto side = [&](std::int64_t dim) {
    return std::max<std::int64_t>(std::llround(scale * static_cast<double>(image.size(dim))), 1);
  };
  const at::Tensor small =
      at::adaptive_avg_pool2d(image.slice(0, 0, 3).expand({3, -1, -1}), {side(1), side(2)});
  const at::Tensor rgb = small.nan_to_num(0)
                             .clamp_(0, 1)
                             .mul_(255)
                             .round_()
                             .to(at::kByte)
                             .permute({1, 2, 0})
                             .contiguous();
  const std::string png = encode_png({rgb.const_data_ptr<std::uint8_t>(), rgb.nbytes()},
                                     static_cast<int>(side(2)), static_cast<int>(side(1)));
  return fmt::format("{:02x}", fmt::join(std::vector<std::uint8_t>(png.begin(), png.end()), ""));
}

/// Nothing where the difference is too small to see.
std::optional<Excerpt> image_excerpt(const at::Tensor& output, const at::Tensor& expected) {
  constexpr double kVisibleBelowPsnr = 50;
  const std::optional<at::Tensor> ours = as_images(output);
  const at::Tensor theirs = as_images(expected).value();
  if (!ours || ours->sizes() != theirs.sizes() || !can_draw_png()) {
    return std::nullopt;
  }
  const auto worst = (*ours - theirs).square_().sum({1, 2, 3}).argmax().item<std::int64_t>();
  if (psnr((*ours)[worst], theirs[worst]) >= kVisibleBelowPsnr) {
    return std::nullopt;
  }
  return Excerpt{.is_image = true,
                 .baseline = thumbnail_of(theirs[worst]),
                 .own = thumbnail_of((*ours)[worst])};
}

/// From rows of whole numbers, of which `show` makes text. `reach` of them follow the parting.
std::optional<Excerpt> parting_of(const at::Tensor& output, const at::Tensor& expected,
                                  std::size_t reach, const Detokenize& show) {
  const at::Tensor our_rows = at::atleast_2d(output).to(at::kLong).contiguous();
  const at::Tensor their_rows = at::atleast_2d(expected).to(at::kLong).contiguous();
  const auto row_of = [](const at::Tensor& rows, std::int64_t row) {
    return std::span(rows.const_data_ptr<std::int64_t>() + row * rows.size(1), rows.size(1));
  };
  for (std::int64_t row = 0; row < std::min(our_rows.size(0), their_rows.size(0)); ++row) {
    const auto ours = row_of(our_rows, row);
    const auto theirs = row_of(their_rows, row);
    const auto same =
        static_cast<std::size_t>(std::ranges::mismatch(ours, theirs).in1 - ours.begin());
    if (same < std::max(ours.size(), theirs.size())) {
      // A piece of a secret would no longer be known as one.
      if (const std::string whole = show(ours) + show(theirs);
          Secrets::of_this_process().hide(whole) != whole) {
        return std::nullopt;
      }
      const auto after = [&](std::span<const std::int64_t> all) {
        return valid_utf8(show(all.subspan(same, std::min(reach, all.size() - same))));
      };
      return Excerpt{.shared = valid_utf8(show(ours.first(same).last(std::min(same, reach / 3)))),
                     .baseline = after(theirs),
                     .own = after(ours)};
    }
  }
  return std::nullopt;
}

std::optional<Excerpt> excerpt_of(const std::string& name, const at::Tensor& ours,
                                  const at::Tensor& theirs, const Detokenize& detokenize) {
  constexpr std::size_t kBytes = 240;
  constexpr std::size_t kTokens = 24;
  if (holds_images(name, theirs)) {
    return image_excerpt(ours, theirs);
  }
  if (ours.scalar_type() != theirs.scalar_type() || ours.dim() != theirs.dim()) {
    return std::nullopt;
  }
  if (is_text(theirs)) {
    return parting_of(ours, theirs, kBytes,
                      [](auto bytes) { return std::string(bytes.begin(), bytes.end()); });
  }
  const auto as_numbers = [](auto tokens) { return fmt::format("{}", fmt::join(tokens, " ")); };
  return theirs.scalar_type() == at::kLong && theirs.dim() <= 2
             ? parting_of(ours, theirs, kTokens, detokenize ? detokenize : Detokenize(as_numbers))
             : std::nullopt;
}

}  // namespace

std::vector<Excerpt> excerpts_of(const Outputs& outputs, const Outputs& baseline,
                                 const Detokenize& detokenize) {
  constexpr std::size_t kMaxExcerpts = 3;
  const NoAutocast exact;
  std::vector<Excerpt> excerpts;
  for (const auto& [name, output] : outputs) {
    const auto theirs = baseline.find(name);
    if (excerpts.size() == kMaxExcerpts || theirs == baseline.end() || !is_plain(output) ||
        !is_plain(theirs->second) || (output.is_floating_point() && output.dim() != 4)) {
      continue;
    }
    if (auto excerpt =
            excerpt_of(name, real_values(output), real_values(theirs->second), detokenize)) {
      excerpt->output = valid_utf8(name);
      excerpts.push_back(std::move(*excerpt));
    }
  }
  return excerpts;
}

}  // namespace torchlap::detail
