#include <fmt/format.h>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "tensors/array.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// What follows a key in the header, which is a Python dict.
std::string_view npy_field(std::string_view header, std::string_view key) {
  const auto name = header.find(key);
  const auto colon = name == std::string_view::npos ? name : header.find(':', name);
  const std::string_view rest =
      colon == std::string_view::npos ? "" : trim(header.substr(colon + 1));
  if (rest.empty()) {
    throw InputError(fmt::format("the npy header has no '{}'", key));
  }
  return rest;
}

void read_npy_type(std::string_view field, NpyArray& array) {
  const std::string_view code = field.substr(1, field.find(field.front(), 1) - 1);
  if (code.size() > 1 && std::string_view("<>|=").find(code.front()) != std::string_view::npos) {
    array.big_endian = code.front() == '>';
    array.type.element = find_element_type(&ElementType::numpy, code.substr(1));
  }
  if (array.type.element == nullptr) {
    throw InputError(fmt::format("its dtype '{}' is not bool, uint8, a signed integer or a float",
                                 shorten(code, 40)));
  }
}

std::vector<std::int64_t> read_npy_shape(std::string_view field) {
  const auto end = field.find(')');
  if (!field.starts_with('(') || end == std::string_view::npos) {
    throw InputError("the shape in the npy header is not a tuple");
  }
  std::vector<std::string> parts = split(field.substr(1, end - 1), ',');
  if (!parts.empty() && trim(parts.back()).empty()) {
    parts.pop_back();
  }
  std::vector<std::int64_t> shape;
  shape.reserve(parts.size());
  for (const std::string& part : parts) {
    const auto size = parse_integer(trim(part));
    if (!size || *size < 0) {
      throw InputError(fmt::format("'{}' in the npy header is not a size", shorten(part, 40)));
    }
    shape.push_back(*size);
  }
  return shape;
}

}  // namespace

NpyArray parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(kNpyMagic)) {
    throw InputError("not an npy file; raw bytes need their type, as in 2x2xi32=@FILE");
  }
  const auto take = [&](std::size_t count) {
    if (bytes.size() < count) {
      throw InputError("the npy file is truncated in its header");
    }
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  const int version = static_cast<unsigned char>(take(kNpyMagic.size() + 2)[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    throw InputError(fmt::format("npy version {} is not one of 1 to 3", version));
  }
  std::size_t header_size = 0;
  const std::string_view size_bytes = take(version == 1 ? 2 : 4);
  for (std::size_t i = 0; i < size_bytes.size(); ++i) {
    header_size |= std::size_t{static_cast<unsigned char>(size_bytes[i])} << (8 * i);
  }
  const std::string_view header = take(header_size);

  NpyArray array;
  read_npy_type(npy_field(header, "descr"), array);
  array.type.shape = read_npy_shape(npy_field(header, "shape"));
  array.fortran_order = npy_field(header, "fortran_order").starts_with("True");
  const std::int64_t needed = array.type.elements() * array.type.element->bytes;
  if (std::ssize(bytes) != needed) {
    throw InputError(
        fmt::format("the npy file {}: {} takes {} bytes, and it has {}",
                    std::ssize(bytes) < needed ? "is truncated" : "holds more than one array",
                    array.type.to_string(), needed, bytes.size()));
  }
  array.data = bytes;
  return array;
}

}  // namespace torchlap::detail
