#pragma once

#include <atomic>
#include <map>
#include <random>
#include <thread>

#include "attention/choice.hpp"
#include "schedule/timeline.hpp"
#include "timing/marks.hpp"

namespace torchlap::detail {

/// Shares the attention calls of one run between two kernels, and times each.
class KernelMixer final : public attention::detail::Mixer {
 public:
  KernelMixer(const attention::Kernel& baseline, const attention::Kernel& other,
              std::string other_backend, const Mix& mix, Marks& marks);

  at::Tensor call(attention::detail::Planned& planned, const at::Tensor& query,
                  const at::Tensor& key, const at::Tensor& value) override;

  /// Calls `run`, and waits for the device only after its end. Throws Unsupported if the calls
  /// were not made one after another.
  Timeline time(const std::function<void()>& run);
  /// Whether the run made the first call of a plan that is older than it, which no whole run does.
  bool was_cold() const;

 private:
  struct Kind {
    std::int64_t index = 0;
    std::int64_t calls = 0;
    bool baseline_first = true;
  };
  /// Its marks are consecutive: the start of its plan if it made one, its start and its end.
  struct MarkedCall {
    std::int64_t kind;
    bool by_baseline;
    std::size_t first_mark;
    bool planned;
    /// Missing if the plan is older than the run, and so no part of its time.
    std::optional<std::int64_t> plan_number;
  };

  Kind& kind_of(const attention::Problem& problem);
  bool baseline_takes_next(Kind& kind);
  Timeline read_marks() const;

  const attention::Kernel& baseline_;
  const attention::Kernel& other_;
  std::string other_backend_;
  Mix mix_;
  Marks& marks_;
  std::mt19937_64 coins_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::atomic<bool> called_elsewhere_ = false;
  std::map<std::array<std::int64_t, 4>, Kind> kinds_;
  std::vector<std::string> parts_;
  std::vector<MarkedCall> calls_;
  std::int64_t plans_ = 0;
};

}  // namespace torchlap::detail
