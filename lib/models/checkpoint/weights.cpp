#include "models/checkpoint/weights.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>

#include "core/files.hpp"
#include "core/safetensors.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/checkpoint/folder.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::models {
namespace {

class Shard {
 public:
  explicit Shard(const std::filesystem::path& path)
      : name_(path.string()), file_(detail::open_for_reading(path)) {
    const std::uint64_t size = std::filesystem::file_size(path);
    std::string start(std::min<std::uint64_t>(size, 8), '\0');
    read(start.data(), 0, start.size());
    start.resize(detail::safetensors_header_size(start, size, name_));
    read(start.data(), 0, start.size());
    tensors_ = detail::parse_safetensors_header(start, size, name_);
  }

  bool contains(const std::string& name) const { return tensors_.contains(name); }

  at::Tensor tensor(const std::string& name, at::IntArrayRef shape) const {
    const detail::StoredTensor& stored = tensors_.at(name);
    if (!shape.equals(stored.shape)) {
      throw InputError(
          fmt::format("{}: tensor '{}' has the shape [{}], but the config implies [{}]", name_,
                      name, fmt::join(stored.shape, ", "), fmt::join(shape.vec(), ", ")));
    }
    const at::ScalarType dtype = scalar_type(name, stored.dtype);
    const std::uint64_t bytes = c10::multiply_integers(shape) * c10::elementSize(dtype);
    if (bytes != stored.bytes) {
      throw InputError(fmt::format("{}: tensor '{}' has {} bytes, but its shape and type take {}",
                                   name_, name, stored.bytes, bytes));
    }
    at::Tensor values = at::empty(shape, dtype);
    read(static_cast<char*>(values.data_ptr()), stored.offset, bytes);
    return values;
  }

 private:
  at::ScalarType scalar_type(const std::string& name, const std::string& stored) const {
    for (const auto& [text, type] : {std::pair{"F32", at::kFloat},
                                     {"F16", at::kHalf},
                                     {"BF16", at::kBFloat16},
                                     {"F64", at::kDouble}}) {
      if (stored == text) {
        return type;
      }
    }
    throw InputError(
        fmt::format("{}: tensor '{}' is {}; weights must be F32, F16, BF16 or F64, not quantized",
                    name_, name, detail::shorten(stored, 20)));
  }

  void read(char* into, std::uint64_t offset, std::uint64_t bytes) const {
    for (std::uint64_t done = 0; done < bytes;) {
      const ssize_t got =
          ::pread(file_.get(), into + done, bytes - done, static_cast<off_t>(offset + done));
      if (got > 0) {
        done += got;
      } else if (got == 0 || errno != EINTR) {
        throw InputError(
            fmt::format("{}: {}", name_,
                        got == 0 ? "truncated while it was read" : detail::last_system_error()));
      }
    }
  }

  std::string name_;
  detail::Descriptor file_;
  std::map<std::string, detail::StoredTensor> tensors_;
};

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
    const auto shard =
        std::ranges::find_if(shards_, [&](const Shard& each) { return each.contains(name); });
    return shard == shards_.end() ? nullptr : &*shard;
  }

  at::Tensor make(const std::string& name, at::IntArrayRef shape, at::ScalarType dtype) override {
    const Shard* shard = shard_of(name);
    if (shard == nullptr) {
      throw InputError(fmt::format("{}: the weights have no tensor '{}'", folder_, name));
    }
    return shard->tensor(name, shape).to(device(), dtype);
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
    at::Tensor values = at::empty(shape, at::device(device()).dtype(dtype));
    if (values.is_meta() || values.numel() == 0) {
      return values;
    }
    at::Generator generator = at::globalContext().defaultGenerator(device()).clone();
    generator.set_current_seed(seed_ ^ detail::stable_hash(name));
    const std::int64_t fan_in = shape.empty() ? 1 : values.numel() / shape[0];
    if (fan_in == 1) {
      const double centre = name.ends_with("bias") ? 0 : 1;
      return values.uniform_(centre - 0.05, centre + 0.05, generator);
    }
    const double bound = std::sqrt(3.0 / static_cast<double>(fan_in));
    return values.uniform_(-bound, bound, generator);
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
    throw InputError(fmt::format("{} needs {:.1f} GB, but {} has {:.1f} GB free", what, bytes / 1e9,
                                 device.str(), available / 1e9));
  }
}

}  // namespace torchlap::models
