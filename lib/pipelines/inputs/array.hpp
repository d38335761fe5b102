#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Tensors as users write them down. No libtorch here.
namespace torchlap::detail {

inline constexpr std::size_t kMaxInputRank = 32;
inline constexpr std::int64_t kMaxInputBytes = std::int64_t{1} << 36U;

/// One element type, by each format's name for it.
struct ElementType {
  std::string_view iree;
  std::string_view numpy;
  std::string_view torch;
  std::string_view safetensors;
  std::int64_t bytes;

  bool is_float() const { return iree.find('f') != std::string_view::npos; }
};

inline constexpr std::array kElementTypes{
    ElementType{"i1", "b1", "bool", "BOOL", 1},
    ElementType{"i8", "i1", "int8", "I8", 1},
    ElementType{"i16", "i2", "int16", "I16", 2},
    ElementType{"i32", "i4", "int32", "I32", 4},
    ElementType{"i64", "i8", "int64", "I64", 8},
    ElementType{"ui8", "u1", "uint8", "U8", 1},
    ElementType{"f16", "f2", "float16", "F16", 2},
    ElementType{"bf16", "", "bfloat16", "BF16", 2},
    ElementType{"f32", "f4", "float32", "F32", 4},
    ElementType{"f64", "f8", "float64", "F64", 8},
    ElementType{"f8E4M3FN", "", "float8_e4m3fn", "F8_E4M3", 1},
    ElementType{"f8E5M2", "", "float8_e5m2", "F8_E5M2", 1},
};

/// The type that has this name in that format, or null.
const ElementType* find_element_type(std::string_view ElementType::* format, std::string_view name);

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
