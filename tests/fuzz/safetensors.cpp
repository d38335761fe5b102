#include "tensors/safetensors.hpp"

#include "fuzz/fuzz.hpp"

namespace torchlap::fuzz {

void safetensors(std::string_view bytes) {
  const auto parse = [](std::string_view start, std::uint64_t size) {
    for (const auto& [name, tensor] : detail::parse_safetensors_header(start, size, "weights")) {
      expect(tensor.offset <= size && tensor.bytes <= size - tensor.offset);
      for (const std::int64_t length : tensor.shape) {
        expect(length >= 0);
      }
    }
  };
  if (!bytes.starts_with('{')) {
    parse(bytes, bytes.size());
    return;
  }
  // A bare header gets its length in front, since few edits would leave a stored one right.
  std::string start;
  for (unsigned shift = 0; shift < 64; shift += 8) {
    start += static_cast<char>(bytes.size() >> shift);
  }
  start += bytes;
  parse(start, start.size() + 4096);
}

}  // namespace torchlap::fuzz
