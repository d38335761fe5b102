#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensors/dtypes.hpp"

// Tensors as users write them down.
namespace torchlap::detail {

inline constexpr std::size_t kMaxInputRank = 32;
inline constexpr std::int64_t kMaxInputBytes = std::int64_t{1} << 36U;

struct ArrayType {
  const ElementType* element = nullptr;
  std::vector<std::int64_t> shape{};

  /// Throws InputError past the limits on rank and size.
  std::int64_t elements() const;
  /// "1x64xi64", with "?" for a size below 0.
  std::string to_string() const;
};

struct InputSpec {
  /// With no element type, `file` is an npy file.
  ArrayType type{};
  /// No value, one that fills the tensor, or all of them; in the list that suits the type.
  std::vector<std::int64_t> integers{};
  std::vector<double> reals{};
  std::string file{};
};

/// Reads IREE's form of an input. Throws InputError with the cause alone.
InputSpec parse_input_spec(std::string_view text);

struct NpyArray {
  ArrayType type{};
  bool fortran_order = false;
  bool big_endian = false;
  /// A part of the bytes that were parsed, of just the size that the type needs.
  std::string_view data{};
};

/// Reads an npy file of version 1 to 3. Throws InputError with the cause alone.
NpyArray parse_npy(std::string_view bytes);

}  // namespace torchlap::detail
