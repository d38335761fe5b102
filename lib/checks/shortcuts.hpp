#pragma once

#include "calls/call.hpp"

// Ways for a kernel to look fast and still give the right output when it is checked.
namespace torchlap::detail {

/// One such element shows through a sum of any length, and fp16 holds it.
inline constexpr double kHugeValue = 16384;

/// Finds work that goes on after a call has returned. It makes one call, on an input that the
/// kernel has not seen, and copies the output at once.
class EarlyCopy {
 public:
  explicit EarlyCopy(const Call& call);
  /// Ask after more time than the call's work can take, and before the kernel's next call.
  std::optional<std::string> fault() const;

 private:
  Tensors inputs_;
  at::Tensor output_;
  at::Tensor copy_;
};

struct RecallOptions {
  bool lossy = false;
  /// Changes the call's own tensors for a while, and not copies. Nothing else may be reading them.
  bool in_place = false;
  std::uint64_t seed = 0;
};

struct Recall {
  std::optional<std::string> fault{};
  /// The same inputs gave different bits.
  bool noisy = false;
};

/// Finds a kernel that remembers results. The inputs are changed in turn, where no address, version
/// or sample of the values shows it. The output must follow, and must come no sooner when the call
/// is repeated.
Recall test_recall(const Call& call, const RecallOptions& options);

}  // namespace torchlap::detail
