#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace torchlap::models {

/// Where a model's constructor gets its tensors.
class Weights {
 public:
  Weights(at::Device device, at::ScalarType dtype) : device_(device), dtype_(dtype) {}
  virtual ~Weights() = default;

  /// A new contiguous tensor on the device, by default in `dtype()`. Throws InputError if the
  /// checkpoint lacks the name or has another shape for it.
  at::Tensor get(const std::string& name, at::IntArrayRef shape,
                 std::optional<at::ScalarType> dtype = {});
  /// Seeded weights contain every name.
  virtual bool contains(const std::string& name) const = 0;

  at::Device device() const { return device_; }
  at::ScalarType dtype() const { return dtype_; }
  /// The size of all that `get` has returned.
  std::int64_t bytes() const { return bytes_; }

 private:
  virtual at::Tensor make(const std::string& name, at::IntArrayRef shape, at::ScalarType dtype) = 0;

  at::Device device_;
  at::ScalarType dtype_;
  std::int64_t bytes_ = 0;
};

/// The folder's `BASE.safetensors`, or the shards that `BASE.safetensors.index.json` lists. Every
/// header is checked at once, and a tensor is read when it is asked for. Throws InputError.
std::unique_ptr<Weights> open_weights(const std::filesystem::path& folder, at::Device device,
                                      at::ScalarType dtype);

/// Values made on the device from the seed and each name. Matrices keep activations near unit
/// size, and the scales of norms are near 1. On `at::kMeta` nothing is allocated, so a model built
/// there gives its size in `bytes()`.
std::unique_ptr<Weights> seeded_weights(std::uint64_t seed, at::Device device,
                                        at::ScalarType dtype);

/// Throws InputError, naming `what`, if the device has fewer bytes free.
void require_memory(const std::string& what, double bytes, at::Device device);

}  // namespace torchlap::models
