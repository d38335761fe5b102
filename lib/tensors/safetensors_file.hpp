#pragma once

#include <ATen/core/Tensor.h>

#include "core/files.hpp"
#include "tensors/safetensors.hpp"

namespace torchlap::detail {

using NamedTensors = std::map<std::string, at::Tensor>;

/// An open safetensors file. Its header is checked at once, and a tensor is read when it is asked
/// for. Every function throws InputError that names the file.
class TORCHLAP_API SafetensorsFile {
 public:
  explicit SafetensorsFile(const fs::path& path);

  const std::string& name() const { return name_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  /// As it is stored, on the CPU.
  at::Tensor read(const std::string& tensor) const;
  NamedTensors read_all() const;
  StoredMetadata read_metadata() const;

 private:
  std::string read_header() const;
  void read_into(char* into, std::uint64_t offset, std::uint64_t bytes) const;

  std::string name_;
  Descriptor file_;
  std::uint64_t size_;
  std::map<std::string, StoredTensor> tensors_;
};

/// Replaces the file whole or not at all, and makes its folder. Throws Error.
void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const StoredMetadata& metadata);

}  // namespace torchlap::detail
