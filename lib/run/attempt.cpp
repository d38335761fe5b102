#include "run/attempt.hpp"

#include <fmt/format.h>

#include "core/strings.hpp"
#include "run/memory_limit.hpp"

namespace torchlap::detail {
namespace {

/// The kernel's own failure, where the pipeline's exception stands for it.
Attempt blame_kernel(Attempt failed, const KernelFailure& kernel) {
  if (kernel.declined) {
    return {Status::skipped, kernel.reason};
  }
  if (const std::string_view cause = first_line(kernel.reason);
      failed.reason.find(cause) == std::string::npos) {
    failed.reason = fmt::format("{} ({})", cause, failed.reason);
  }
  return failed;
}

}  // namespace

Attempt attempt(at::Device device, const Workload& workload, const std::string& backend,
                const std::unique_ptr<BoundCell>& cell, const std::function<void()>& work) {
  Attempt outcome;
  try {
    work();
  } catch (const ProcessLost& lost) {
    throw ProcessLost(lost.status, lost.what(), backend, lost.killed);
  } catch (const Stopped&) {
    throw;
  } catch (const Unsupported& error) {
    outcome = {Status::skipped, error.what()};
  } catch (const WrongResult& error) {
    outcome = {Status::wrong, error.what()};
  } catch (const std::exception& error) {
    outcome = {Status::failed, message_of(error)};
    if (!workload.point.empty() && is_out_of_memory(error)) {
      outcome = {Status::skipped, fmt::format("out of memory: {}", first_line(outcome.reason)),
                 true};
    }
  } catch (...) {
    outcome = {Status::failed, "an exception that is not a std::exception"};
  }
  std::optional<KernelFailure> failure;
  for (Swap* swap : cell ? cell->swaps() : std::vector<Swap*>()) {
    const std::optional<KernelFailure> own = swap->take_failure();
    failure = failure ? failure : own;
  }
  if (outcome.status == Status::ok) {
    return outcome;
  }
  if (failure && outcome.status == Status::failed) {
    outcome = blame_kernel(std::move(outcome), *failure);
  }
  try {
    synchronize(device);
  } catch (const std::exception&) {
    throw ProcessLost(Status::crashed, "the device stopped working: " + outcome.reason, backend);
  }
  return outcome;
}

}  // namespace torchlap::detail
