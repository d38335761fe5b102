// libFuzzer's hooks, for the entry that TORCHLAP_FUZZ names. scripts/fuzz.sh builds this.
#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "core/strings.hpp"
#include "fuzz/fuzz.hpp"

namespace fuzz = torchlap::fuzz;

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  if (seed % 2 == 0) {
    return LLVMFuzzerMutate(data, size, capacity);
  }
  std::string bytes(data, size);
  std::mt19937 random(seed);
  fuzz::mutate(bytes, random);
  return bytes.copy(data, capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto* const entry = std::ranges::find(
      fuzz::kEntries, torchlap::detail::environment_variable("TORCHLAP_FUZZ"), &fuzz::Entry::name);
  if (entry == fuzz::kEntries.end()) {
    throw std::invalid_argument("TORCHLAP_FUZZ names no entry");
  }
  fuzz::accepts(*entry, {data, size});
  return 0;
}
