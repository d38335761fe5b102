#pragma once

#include <map>
#include <optional>
#include <string>

#include "tensors/compare.hpp"
#include "torchlap/results/results.hpp"
#include "torchlap/timing/lap.hpp"

// What a backend's outputs lose.
namespace torchlap::detail {

struct Loss {
  /// The worst among the outputs.
  Accuracy accuracy{};
  /// False if outputs differ that have no error to measure, such as tokens or text.
  bool is_all = true;
  /// Those of logits and of images.
  std::map<std::string, Metric> quality{};

  std::map<std::string, Metric> metrics() const;
};

/// Nothing unless the two have the same names and shapes, and at least one. Texts may differ in
/// length.
std::optional<Loss> measure_loss(const Outputs& outputs, const Outputs& expected);

/// On the CPU, with a complex number as two.
at::Tensor real_values(const at::Tensor& tensor);
bool are_equal(const at::Tensor& a, const at::Tensor& b);
/// Text is output as a row of bytes.
bool is_text(const at::Tensor& output);
/// By the name that a pipeline gives such an output.
bool holds_logits(const std::string& name, const at::Tensor& output);
/// Whether it is a batch of images: named so, or with 3 or 4 channels and no side under 16, as
/// bytes or as floats from 0 to 1.
bool holds_images(const std::string& name, const at::Tensor& output);
/// Whether it is images, as bytes.
bool holds_pixels(const std::string& name, const at::Tensor& output);

}  // namespace torchlap::detail
