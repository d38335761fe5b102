#pragma once

#include <functional>
#include <random>
#include <string>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {

/// Gives `read` seeded small changes of `sample`, and counts those that it takes. An exception
/// other than InputError passes through.
inline int try_mutations(const std::string& sample,
                         const std::function<void(const std::string&)>& read) {
  std::mt19937 random(0);
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = sample;
    for (unsigned edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
      const char byte =
          random() % 4 == 0 ? static_cast<char>(random()) : sample[random() % sample.size()];
      const std::size_t place = random() % text.size();
      const std::size_t removed = random() % 3;
      text.replace(place, removed, random() % 2, byte);
    }
    try {
      read(text);
      ++accepted;
    } catch (const InputError&) {
      continue;
    }
  }
  return accepted;
}

}  // namespace torchlap::detail
