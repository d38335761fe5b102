#pragma once

#include "attention/choice.hpp"
#include "attention/reference.hpp"

// Ways for a kernel to look fast and still give the right output when it is checked.
namespace torchlap::attention::detail {

/// Finds work that goes on after a call has returned. It makes one call, on a query that the kernel
/// has not seen, and copies the output at once.
class EarlyCopy {
 public:
  explicit EarlyCopy(const Call& call);

  /// Ask after more time than the call's work can take, and before the kernel's next call.
  std::optional<std::string> fault() const;

 private:
  at::Tensor query_;
  at::Tensor output_;
  at::Tensor copy_;
};

struct Recall {
  std::optional<std::string> fault{};
  /// The same inputs gave different bits.
  bool noisy = false;
};

/// Finds a kernel that remembers results. Copies of the inputs are changed in turn, where no
/// address, version or sample of the values shows it. The output must follow, and must come no
/// sooner when the call is repeated.
Recall test_recall(const Call& call, bool lossy, std::uint64_t seed);

}  // namespace torchlap::attention::detail
