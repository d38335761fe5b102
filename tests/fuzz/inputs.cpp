#include "fuzz/fuzz.hpp"
#include "tensors/array.hpp"

namespace torchlap::fuzz {

void input_spec(std::string_view bytes) {
  const detail::InputSpec spec = detail::parse_input_spec(bytes);
  if (spec.type.element == nullptr) {
    expect(!spec.file.empty());
    return;
  }
  const std::int64_t values = std::ssize(spec.integers) + std::ssize(spec.reals);
  expect(values <= 1 || values == spec.type.elements());
  const detail::ArrayType again = detail::parse_input_spec(spec.type.to_string()).type;
  expect(again.shape == spec.type.shape && again.element == spec.type.element);
}

void npy(std::string_view bytes) {
  const detail::NpyArray array = detail::parse_npy(bytes);
  expect(bytes.ends_with(array.data));
  expect(std::ssize(array.data) == array.type.elements() * array.type.element->bytes);
}

}  // namespace torchlap::fuzz
