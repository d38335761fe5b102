#include "models/checkpoint/weights.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "core/files.hpp"
#include "core/out_of_memory.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/checkpoint/folder.hpp"
#include "tensors/dtypes.hpp"
#include "tensors/safetensors_file.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::models {
namespace {

using Shard = detail::SafetensorsFile;

at::Tensor read_weight(const Shard& shard, const std::string& name, at::IntArrayRef shape) {
  const detail::StoredTensor& stored = shard.tensors().at(name);
  if (!shape.equals(stored.shape)) {
    throw InputError(fmt::format("{}: tensor '{}' has the shape [{}], but the config implies [{}]",
                                 shard.name(), name, fmt::join(stored.shape, ", "),
                                 fmt::join(shape.vec(), ", ")));
  }
  const auto* type = detail::find_element_type(&detail::ElementType::safetensors, stored.dtype);
  if (type == nullptr || !type->is_study_dtype()) {
    throw InputError(
        fmt::format("{}: tensor '{}' is {}; weights must be F32, F16, BF16 or F64, not quantized",
                    shard.name(), name, shorten(stored.dtype, 20)));
  }
  return shard.read(name);
}

class StoredWeights : public Weights {
 public:
  StoredWeights(const std::filesystem::path& folder, at::Device device, at::ScalarType dtype)
      : Weights(device, dtype), folder_(folder.string()) {
    for (const auto& file : weight_files(folder)) {
      shards_.emplace_back(file);
    }
    if (shards_.empty()) {
      throw InputError(folder_ +
                       ": no weights: it has neither a .safetensors file nor an index of shards");
    }
  }

  bool contains(const std::string& name) const override { return shard_of(name) != nullptr; }

 private:
  const Shard* shard_of(const std::string& name) const {
    const auto shard = std::ranges::find_if(
        shards_, [&](const Shard& each) { return each.tensors().contains(name); });
    return shard == shards_.end() ? nullptr : &*shard;
  }

  at::Tensor make(const std::string& name, at::IntArrayRef shape, at::ScalarType dtype) override {
    const Shard* shard = shard_of(name);
    if (shard == nullptr) {
      throw InputError(fmt::format("{}: the weights have no tensor '{}'", folder_, name));
    }
    return read_weight(*shard, name, shape).to(device(), dtype);
  }

  std::string folder_;
  std::vector<Shard> shards_;
};

class SeededWeights : public Weights {
 public:
  SeededWeights(std::uint64_t seed, at::Device device, at::ScalarType dtype)
      : Weights(device, dtype), seed_(seed) {}

  bool contains(const std::string& /*name*/) const override { return true; }

 private:
  at::Tensor make(const std::string& name, at::IntArrayRef shape, at::ScalarType dtype) override {
    // libtorch draws other numbers in half precision, and dtypes are compared on the same weights.
    const at::Tensor values = at::empty(shape, at::device(device()).dtype(at::kFloat));
    if (values.is_meta() || values.numel() == 0) {
      return at::empty(shape, values.options().dtype(dtype));
    }
    at::Generator generator = at::globalContext().defaultGenerator(device()).clone();
    generator.set_current_seed(seed_ ^ detail::stable_hash(name));
    const std::int64_t fan_in = shape.empty() ? 1 : values.numel() / shape[0];
    if (fan_in == 1) {
      const double centre = name.ends_with("bias") ? 0 : 1;
      return values.uniform_(centre - 0.05, centre + 0.05, generator).to(dtype);
    }
    const double bound = std::sqrt(3.0 / static_cast<double>(fan_in));
    return values.uniform_(-bound, bound, generator).to(dtype);
  }

  std::uint64_t seed_;
};

}  // namespace

at::Tensor Weights::get(const std::string& name, at::IntArrayRef shape,
                        std::optional<at::ScalarType> dtype) {
  at::Tensor tensor = make(name, shape, dtype.value_or(dtype_));
  bytes_ += tensor.numel() * tensor.element_size();
  return tensor;
}

std::unique_ptr<Weights> open_weights(const std::filesystem::path& folder, at::Device device,
                                      at::ScalarType dtype) {
  return std::make_unique<StoredWeights>(folder, device, dtype);
}

std::unique_ptr<Weights> seeded_weights(std::uint64_t seed, at::Device device,
                                        at::ScalarType dtype) {
  return std::make_unique<SeededWeights>(seed, device, dtype);
}

void require_memory(const std::string& what, double bytes, at::Device device) {
  const auto available = static_cast<double>(available_memory(device));
  if (bytes > available) {
    throw detail::OutOfMemory(fmt::format("{} needs {:.1f} GB, but {} has {:.1f} GB free", what,
                                          bytes / 1e9, device.str(), available / 1e9));
  }
}

}  // namespace torchlap::models
