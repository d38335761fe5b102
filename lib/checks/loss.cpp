#include "checks/loss.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/strings.hpp"
#include "tensors/autocast.hpp"
#include "tensors/quality.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

void add_logit_loss(Loss& loss, const at::Tensor& logits, const at::Tensor& right) {
  const bool equal = are_equal(logits, right);
  if (!equal) {
    loss.accuracy.keep_worst(accuracy_of(without_offset(logits), without_offset(right)));
  }
  loss.quality["kl_divergence"] = {equal ? 0 : kl_divergence(logits, right), "", Better::lower};
  loss.quality["top1_agreement"] = {equal ? 100 : 100 * top1_agreement(logits, right), "%",
                                    Better::higher};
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
  const auto images = name == "images" && ours.numel() > 0 ? as_images(ours) : std::nullopt;
  const auto right_images = images ? as_images(theirs) : std::nullopt;
  if (images && right_images) {
    add_image_loss(loss, *images, *right_images);
  } else if (holds_logits(name, ours) && holds_logits(name, theirs)) {
    add_logit_loss(loss, ours, theirs);
  } else if (are_equal(ours, theirs)) {
    return;
  } else if (theirs.is_floating_point()) {
    loss.accuracy.keep_worst(accuracy_of(ours, theirs));
  } else {
    loss.is_all = loss.is_all && !find_mismatch(ours, theirs, 0);
  }
}

}  // namespace

std::optional<double> tolerance_of(const Backend& backend) {
  for (const auto& [name, value] : backend.params.items()) {
    if (name == kToleranceParam) {
      const std::optional<double> error = parse_real(Params::to_string(value));
      return error && *error >= 0 && *error < 1 ? error : std::nullopt;
    }
  }
  return std::nullopt;
}

bool has_read_tolerance(const Cell& cell) {
  const Params& params = cell.workload.params;
  return params.contains(kToleranceParam) &&
         std::ranges::count(params.unread(), kToleranceParam) == 0;
}

void require_valid_tolerance(const Cell& cell) {
  const Params& params = cell.backend.params;
  if (params.contains(kToleranceParam) && !tolerance_of(cell.backend) &&
      !has_read_tolerance(cell)) {
    throw InputError(fmt::format(
        "tolerance is '{}', but must be a relative error from 0 to below 1, such as 0.05 for 5%",
        params.get<std::string>(kToleranceParam)));
  }
}

std::map<std::string, Metric> Loss::metrics() const {
  std::map<std::string, Metric> all = quality;
  all["error"] = {accuracy.error, "", Better::lower};
  all["cosine"] = {accuracy.cosine, "", Better::higher};
  return all;
}

std::optional<Loss> measure_loss(const Outputs& outputs, const Outputs& expected) {
  const auto alike = [](const Outputs::value_type& a, const Outputs::value_type& b) {
    return a.first == b.first && a.second.defined() == b.second.defined() &&
           (!a.second.defined() || (a.second.sizes() == b.second.sizes() &&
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

bool holds_pixels(const std::string& name, const at::Tensor& output) {
  return (name == "images" || name.ends_with(".images")) && output.scalar_type() == at::kByte;
}

bool holds_logits(const std::string& name, const at::Tensor& output) {
  // A few classes may each have a sigmoid, to which the offset matters.
  constexpr std::int64_t kMinVocabulary = 32;
  return name == "logits" && output.is_floating_point() && output.dim() > 0 && output.numel() > 0 &&
         output.size(-1) >= kMinVocabulary;
}

}  // namespace torchlap::detail
