#include "checks/loss.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "checks/rows.hpp"
#include "core/strings.hpp"
#include "tensors/autocast.hpp"
#include "tensors/quality.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Bool: where both hold the same mark, which would drown every error. Undefined if nowhere.
at::Tensor shared_sentinels(const at::Tensor& ours, const at::Tensor& theirs) {
  if (!(theirs.to(at::kDouble).abs() >= kLeastSentinel).any().item<bool>()) {
    return {};
  }
  const at::Tensor own = ours.to(at::kDouble).contiguous();
  const at::Tensor right = theirs.to(at::kDouble).contiguous();
  at::Tensor shared = at::empty(right.sizes(), at::kBool);
  std::transform(own.const_data_ptr<double>(), own.const_data_ptr<double>() + own.numel(),
                 right.const_data_ptr<double>(), shared.mutable_data_ptr<bool>(),
                 is_shared_sentinel);
  return shared;
}

/// With 95% intervals over the tokens: the normal one for the divergence, and Wilson's for
/// agreement.
void add_logit_loss(Loss& loss, const at::Tensor& logits, const at::Tensor& right) {
  constexpr double kZ = 1.96;
  const std::int64_t rows = right.numel() / right.size(-1);
  const auto count = static_cast<double>(rows);
  double divergence = 0;
  double doubt = 0;
  double agreement = 1;
  if (!are_equal(logits, right)) {
    const at::Tensor banned = shared_sentinels(logits, right);
    const auto centred = [&](const at::Tensor& values) {
      return without_offset(banned.defined() ? values.masked_fill(banned, -INFINITY) : values);
    };
    loss.accuracy.keep_worst(accuracy_of(centred(logits), centred(right)));
    const at::Tensor by_token = kl_divergences(logits, right);
    divergence = std::max(by_token.mean().item<double>(), 0.0);
    doubt = rows > 1 ? kZ * by_token.std().item<double>() / std::sqrt(count) : 0;
    agreement = top1_agreement(logits, right);
  }
  const double weight = kZ * kZ / count;
  const double middle = (agreement + weight / 2) / (1 + weight);
  const double reach =
      std::sqrt(weight * (agreement * (1 - agreement) + weight / 4)) / (1 + weight);
  loss.quality["compared_tokens"] = {count};
  loss.quality["kl_divergence"] = {divergence, "", Better::lower};
  loss.quality["top1_agreement"] = {100 * agreement, "%", Better::higher};
  loss.quality["top1_agreement_low"] = {100 * (middle - reach), "%"};
  loss.quality["top1_agreement_high"] = {100 * std::min(middle + reach, 1.0), "%"};
  if (rows > 1) {
    loss.quality["kl_divergence_low"] = {std::max(divergence - doubt, 0.0)};
    loss.quality["kl_divergence_high"] = {divergence + doubt};
  }
}

void add_image_loss(Loss& loss, const at::Tensor& images, const at::Tensor& right) {
  loss.accuracy.keep_worst(accuracy_of(images, right));
  loss.quality["psnr"] = {psnr(images, right), "dB", Better::higher};
  if (const auto similarity = ssim(images, right)) {
    loss.quality["ssim"] = {*similarity, "", Better::higher};
  }
}

void add_loss(Loss& loss, const std::string& name, const at::Tensor& ours,
              const at::Tensor& theirs) {
  if (ours.sizes() != theirs.sizes()) {  // texts of two lengths
    loss.is_all = false;
    return;
  }
  const auto images = (name == "images" && ours.numel() > 0) || holds_images(name, theirs)
                          ? as_images(ours)
                          : std::nullopt;
  const auto right_images = images ? as_images(theirs) : std::nullopt;
  if (images && right_images) {
    add_image_loss(loss, *images, *right_images);
  } else if (holds_logits(name, ours) && holds_logits(name, theirs)) {
    add_logit_loss(loss, ours, theirs);
  } else if (are_equal(ours, theirs)) {
    return;
  } else if (theirs.is_floating_point()) {
    loss.accuracy.keep_worst(accuracy_of(ours, theirs, shared_sentinels(ours, theirs)));
  } else {
    loss.is_all = loss.is_all && !find_mismatch(ours, theirs, 0);
  }
}

}  // namespace

std::map<std::string, Metric> Loss::metrics() const {
  std::map<std::string, Metric> all = quality;
  if (is_all) {  // or an error of 0 would stand beside tokens that all differ
    all["error"] = {accuracy.error, "", Better::lower};
    all["cosine"] = {accuracy.cosine, "", Better::higher};
  }
  return all;
}

std::optional<Loss> measure_loss(const Outputs& outputs, const Outputs& expected) {
  const auto alike = [](const Outputs::value_type& a, const Outputs::value_type& b) {
    return a.first == b.first && a.second.defined() == b.second.defined() &&
           (!a.second.defined() ||
            ((a.second.sizes() == b.second.sizes() || (is_text(a.second) && is_text(b.second))) &&
             a.second.is_complex() == b.second.is_complex()));
  };
  if (outputs.empty() || !std::ranges::equal(outputs, expected, alike)) {
    return std::nullopt;
  }
  const NoAutocast exact;
  Loss loss;
  for (const auto& [name, output] : outputs) {
    if (output.defined()) {
      add_loss(loss, name, real_values(output), real_values(expected.at(name)));
    }
  }
  return loss;
}

at::Tensor real_values(const at::Tensor& tensor) {
  return (tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor).detach().cpu();
}

bool are_equal(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.equal(b);
}

bool is_text(const at::Tensor& output) {
  return output.scalar_type() == at::kByte && output.dim() == 1;
}

bool holds_pixels(const std::string& name, const at::Tensor& output) {
  return (name == "images" || name.ends_with(".images")) && output.scalar_type() == at::kByte;
}

bool holds_images(const std::string& name, const at::Tensor& output) {
  const auto has_channels = [&](std::int64_t dim, std::int64_t first_side) {
    constexpr std::int64_t kMinSide = 16;
    return (output.size(dim) == 3 || output.size(dim) == 4) &&
           std::min(output.size(first_side), output.size(first_side + 1)) >= kMinSide;
  };
  if (output.dim() != 4 || output.numel() == 0 ||
      !(name == "images" || name.ends_with(".images") || has_channels(1, 2) ||
        has_channels(3, 1))) {
    return false;
  }
  // Smaller floats are no pixels, and PSNR would pass any error in them.
  const std::optional<at::Tensor> images = as_images(output);
  return images && images->min().item<double>() >= 0 && images->max().item<double>() <= 1 &&
         (!output.is_floating_point() || images->mean().item<double>() > 0.1);
}

bool holds_logits(const std::string& name, const at::Tensor& output) {
  // A few classes may each have a sigmoid, to which the offset matters.
  constexpr std::int64_t kMinVocabulary = 32;
  return name == "logits" && output.is_floating_point() && output.dim() > 0 && output.numel() > 0 &&
         output.size(-1) >= kMinVocabulary;
}

}  // namespace torchlap::detail
