#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "attention/choice.hpp"

namespace torchlap::attention::detail {

/// Holds a kernel against the fp64 reference on a pipeline's real calls.
class Audit {
 public:
  explicit Audit(const Kernel& kernel);
  ~Audit();

  /// An Observer: runs the call, checks it, and returns the kernel's output.
  at::Tensor observe(const Call& call);

  /// The first fault, with its shapes, worst element and likely cause.
  std::optional<std::string> fault() const;
  /// For the cell's notes: "kernel" is what `native` chose.
  std::map<std::string, std::string> notes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace torchlap::attention::detail
