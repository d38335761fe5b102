#pragma once

#include <ATen/core/Tensor.h>

#include "models/decoder/decoder.hpp"
#include "torchlap/attention/kernel.hpp"

namespace torchlap::models {

/// A step's planned attention: one plan for the layers with a window, and one for the rest.
class LayerPlans {
 public:
  /// Completes `problem` with the decoder's heads and causality, and plans it on this thread's
  /// kernel.
  LayerPlans(const Decoder& decoder, attention::Problem problem);

  const attention::Attend& operator[](std::int64_t layer) const {
    return windowed_ && config_->windowed[layer] ? windowed_ : full_;
  }

 private:
  const DecoderConfig* config_;
  attention::Attend full_;
  attention::Attend windowed_;
};

/// Copies a CPU tensor to the device without waiting for the work that is queued there.
at::Tensor upload(const at::Tensor& tensor, at::Device device);

}  // namespace torchlap::models
