#include "tensors/dtypes.hpp"

#include <algorithm>

#include "core/strings.hpp"

namespace torchlap::detail {

const ElementType* find_element_type(c10::ScalarType dtype) {
  const auto* found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  return found == kElementTypes.end() ? nullptr : found;
}

const ElementType* find_element_type(std::string_view ElementType::* format,
                                     std::string_view name) {
  const auto* found = std::ranges::find(kElementTypes, name, format);
  return name.empty() || found == kElementTypes.end() ? nullptr : found;
}

const ElementType* element_type_named(std::string_view text) {
  const std::string lower = lowercase(text);
  for (const auto format :
       {&ElementType::name, &ElementType::alias, &ElementType::iree, &ElementType::torch}) {
    if (const ElementType* type = find_element_type(format, lower);
        type != nullptr && !type->name.empty()) {
      return type;
    }
  }
  return nullptr;
}

double epsilon_of(c10::ScalarType dtype) {
  const c10::ScalarType real = c10::toRealValueType(dtype);
  if (const ElementType* type = find_element_type(real)) {
    return type->epsilon;
  }
  if (real == c10::kFloat8_e8m0fnu) {
    return 1;
  }
  return real == c10::kFloat4_e2m1fn_x2 ? 0.5 : 0;
}

}  // namespace torchlap::detail
