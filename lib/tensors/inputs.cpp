#include "tensors/inputs.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/files.hpp"
#include "core/machine.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

at::Tensor tensor_from_bytes(const ArrayType& type, std::string_view bytes,
                             bool big_endian = false) {
  const std::int64_t width = type.element->bytes;
  if (std::ssize(bytes) != type.elements() * width) {
    throw InputError(fmt::format("the file has {} bytes, but {} takes {}", bytes.size(),
                                 type.to_string(), type.elements() * width));
  }
  at::Tensor raw = at::empty({type.elements(), width}, at::kByte);
  std::ranges::copy(bytes, static_cast<char*>(raw.data_ptr()));
  raw = (big_endian ? raw.flip(1) : raw).flatten();
  const at::ScalarType dtype = type.element->dtype;
  return (dtype == at::kBool ? raw.ne(0) : raw.view(dtype)).view(type.shape);
}

at::Tensor tensor_from_npy(std::string_view bytes) {
  NpyArray array = parse_npy(bytes);
  if (!array.fortran_order) {
    return tensor_from_bytes(array.type, array.data, array.big_endian);
  }
  std::ranges::reverse(array.type.shape);
  std::vector<std::int64_t> reversed(array.type.shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return tensor_from_bytes(array.type, array.data, array.big_endian)
      .permute(reversed)
      .clone(at::MemoryFormat::Contiguous);
}

at::Tensor tensor_from_file(const InputSpec& spec, const fs::path& folder) {
  const std::string bytes = read_bytes(folder / spec.file);
  if (spec.type.element != nullptr && !spec.file.ends_with(".npy")) {
    return tensor_from_bytes(spec.type, bytes);
  }
  at::Tensor tensor = tensor_from_npy(bytes);
  const std::string found = array_type_of(tensor).to_string();
  if (spec.type.element != nullptr && found != spec.type.to_string()) {
    throw InputError("the file holds " + found);
  }
  return tensor;
}

at::Tensor draw_integers(const ArrayType& type, std::uint64_t seed, std::int64_t limit) {
  const at::ScalarType dtype = type.element->dtype;
  if (limit < 2 || type.elements() < 2) {
    return at::zeros(type.shape, dtype);
  }
  const at::Tensor values =
      at::randint(limit, type.shape, at::make_generator<at::CPUGeneratorImpl>(seed), dtype);
  // The two fixed values keep chance from making all equal. In a mask, they also leave every row
  // its first token, and so no query without a key.
  (type.shape.back() > 1 ? values.select(-1, 0) : values.view(-1)[0]).fill_(1);
  values.view(-1)[-1].fill_(0);
  return values;
}

at::Tensor tensor_from_values(const InputSpec& spec, std::uint64_t seed, std::int64_t limit) {
  const auto& shape = spec.type.shape;
  const at::ScalarType dtype = spec.type.element->dtype;
  if (spec.type.elements() * (spec.type.element->bytes + 4) > available_host_bytes()) {
    throw InputError("it does not fit in memory");
  }
  if (spec.integers.empty() && spec.reals.empty()) {
    return spec.type.element->is_float()
               ? at::randn(shape, at::make_generator<at::CPUGeneratorImpl>(seed), at::kFloat)
                     .to(dtype)
               : draw_integers(spec.type, seed, limit);
  }
  const at::Tensor given = spec.reals.empty() ? at::tensor(spec.integers) : at::tensor(spec.reals);
  const at::Tensor values = given.to(dtype);
  // Rounding moves a value by at most an eighth, in fp8. Overflow gives infinity, NaN or the
  // largest.
  const at::Tensor kept =
      (values.to(at::kDouble) - given).abs() <= given.to(at::kDouble).abs() / 8 + 1;
  if ((given.isfinite() & ~kept).any().item<bool>()) {
    throw InputError(fmt::format("a value is too large for {}", spec.type.element->iree));
  }
  return values.numel() == 1 ? values.squeeze().expand(shape).clone(at::MemoryFormat::Contiguous)
                             : values.view(shape);
}

}  // namespace

ArrayType array_type_of(const at::Tensor& tensor) {
  return {find_element_type(tensor.scalar_type()), tensor.sizes().vec()};
}

at::Tensor make_input(const std::string& spec, const fs::path& folder, std::uint64_t seed,
                      std::int64_t limit) {
  try {
    const InputSpec parsed = parse_input_spec(spec);
    return parsed.file.empty() ? tensor_from_values(parsed, seed, limit)
                               : tensor_from_file(parsed, folder);
  } catch (const InputError& error) {
    throw InputError(
        printable(fmt::format("the tensor '{}': {}", shorten(spec, 100), error.what())));
  }
}

}  // namespace torchlap::detail
