#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace torchlap::detail {

/// Unmodified code draws from the default generators. Seeding them makes its outputs comparable.
class SeededDefaults {
 public:
  SeededDefaults(at::Device device, std::uint64_t seed) {
    seed_default(at::kCPU, seed);
    if (device.is_cuda()) {
      seed_default(device, seed);
    }
  }
  SeededDefaults(const SeededDefaults&) = delete;
  SeededDefaults& operator=(const SeededDefaults&) = delete;
  ~SeededDefaults() {
    for (auto& [generator, before, seeded] : saved_) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(before);
    }
  }

  bool were_drawn_from() {
    return std::ranges::any_of(saved_, [](Saved& saved) {
      const std::scoped_lock lock(saved.generator.mutex());
      return !saved.generator.get_state().equal(saved.seeded);
    });
  }

 private:
  struct Saved {
    at::Generator generator;
    at::Tensor before;
    at::Tensor seeded;
  };

  void seed_default(at::Device device, std::uint64_t seed) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    const at::Tensor before = generator.get_state();
    generator.set_current_seed(seed);
    saved_.push_back({generator, before, generator.get_state()});
  }

  std::vector<Saved> saved_;
};

}  // namespace torchlap::detail
