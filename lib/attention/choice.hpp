#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "torchlap/attention/scope.hpp"

namespace torchlap::attention::detail {

/// One call on the chosen kernel, in the layout that the model used.
struct Call {
  const Problem& problem;
  const Attend& attend;
  const at::Tensor& query;
  const at::Tensor& key;
  const at::Tensor& value;

  at::Tensor run() const { return attend(query, key, value); }
};

/// Stands between a model and the kernel, and must run the call. Any thread may call it.
using Observer = std::function<at::Tensor(const Call&)>;

struct Choice {
  Kernel kernel;
  /// Added to the params of every problem.
  Params params;
  /// Looked up at each call, so that it also sees calls that were planned earlier.
  Observer observer;
  std::atomic<std::int64_t> calls{0};

  /// Why the kernel declined a call. TorchScript turns Unsupported into another exception.
  std::optional<std::string> declined;
  std::mutex declined_mutex;
  /// Keeps the first reason.
  void decline(const std::string& reason);
};

}  // namespace torchlap::attention::detail
