#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// One dtype, by each format's name for it. A name is empty where the format has none.
struct ElementType {
  c10::ScalarType dtype;
  /// Ours, in flags, case lines and results.
  std::string_view name;
  std::string_view alias;
  std::string_view iree;
  std::string_view numpy;
  std::string_view torch;
  std::string_view safetensors;
  std::int64_t bytes;
  /// The distance from 1 to the next value, or 0 for whole numbers.
  double epsilon;

  bool is_float() const { return epsilon > 0; }
  /// Whether a study can run in it.
  bool is_study_dtype() const { return is_float() && bytes > 1; }
};

inline constexpr auto kElementTypes = std::to_array<ElementType>({
    {c10::kBool, "", "", "i1", "b1", "bool", "BOOL", 1, 0},
    {c10::kChar, "int8", "", "i8", "i1", "int8", "I8", 1, 0},
    {c10::kShort, "", "", "i16", "i2", "int16", "I16", 2, 0},
    {c10::kInt, "", "", "i32", "i4", "int32", "I32", 4, 0},
    {c10::kLong, "", "", "i64", "i8", "int64", "I64", 8, 0},
    {c10::kByte, "", "", "ui8", "u1", "uint8", "U8", 1, 0},
    {c10::kHalf, "fp16", "half", "f16", "f2", "float16", "F16", 2, 0x1p-10},
    {c10::kBFloat16, "bf16", "", "bf16", "", "bfloat16", "BF16", 2, 0x1p-7},
    {c10::kFloat, "fp32", "float", "f32", "f4", "float32", "F32", 4, 0x1p-23},
    {c10::kDouble, "fp64", "double", "f64", "f8", "float64", "F64", 8, 0x1p-52},
    {c10::kFloat8_e4m3fn, "fp8", "", "f8E4M3FN", "", "float8_e4m3fn", "F8_E4M3", 1, 0x1p-3},
    {c10::kFloat8_e5m2, "bf8", "", "f8E5M2", "", "float8_e5m2", "F8_E5M2", 1, 0x1p-2},
    {c10::kFloat8_e4m3fnuz, "", "", "f8E4M3FNUZ", "", "float8_e4m3fnuz", "", 1, 0x1p-3},
    {c10::kFloat8_e5m2fnuz, "", "", "f8E5M2FNUZ", "", "float8_e5m2fnuz", "", 1, 0x1p-2},
});

// Each gives null if there is no such type.
TORCHLAP_API const ElementType* find_element_type(c10::ScalarType dtype);
TORCHLAP_API const ElementType* find_element_type(std::string_view ElementType::* format,
                                                  std::string_view name);
/// One that has a name of ours, as users spell it: "fp16", "f16", "float16" or "half".
const ElementType* element_type_named(std::string_view text);

/// The distance from 1 to the next value: that of its parts if complex, and 0 for whole numbers.
double epsilon_of(c10::ScalarType dtype);

/// The one with the larger rounding unit, of those that are given.
inline std::optional<at::ScalarType> coarser(std::optional<at::ScalarType> a,
                                             std::optional<at::ScalarType> b) {
  return !a || (b && epsilon_of(*b) > epsilon_of(*a)) ? b : a;
}

}  // namespace torchlap::detail
