#pragma once

#include <ATen/core/Tensor.h>

namespace torchlap::models {

/// `at::linear`, with a kernel of its own for few fp32 rows on the CPU.
struct Linear {
  at::Tensor weight{};  ///< [out, in]
  at::Tensor bias{};    ///< [out], or undefined

  at::Tensor operator()(const at::Tensor& input) const;
};

}  // namespace torchlap::models
