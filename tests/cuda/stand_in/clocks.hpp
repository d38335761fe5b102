#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

// Virtual time. The host's clock advances only by what its calls cost and by its waits, so the
// times that events give are the same in every run. Each stream has a clock of its own. Code that
// makes no CUDA call takes no time, so a study of it would take millions of calls for a sample.
namespace stand_in {

inline constexpr double kLaunchCost = 4e-6;
inline constexpr double kCallCost = 1e-6;
/// What a stream loses between one kernel and the next.
inline constexpr double kKernelGap = 2e-6;
/// With this much pending on a stream, the next call waits.
inline constexpr std::size_t kQueueDepth = 1024;

/// A point on a stream.
struct Mark {
  std::optional<double> reached_at;
};

struct Work {
  double seconds = 0;
  /// They happen when it ends.
  std::vector<std::function<void()>> effects{};
  /// It starts only once these are reached.
  std::vector<std::shared_ptr<Mark>> awaits{};
  std::shared_ptr<Mark> reaches{};
  /// If set, the work ends as soon as this is true, and has its effects only if it never was.
  std::function<bool()> is_released{};
  double queued_at = 0;
};

struct Queue {
  std::deque<Work> pending;
  double free_at = 0;
};

/// Advances the host's clock, and ends the work that is due by then.
void spend(double seconds);
/// Waits first if the queue is full.
void enqueue(Queue& queue, Work work);
/// Has the effect after all that is pending, and takes neither time nor room.
void after_pending(Queue& queue, std::function<void()> effect);
/// Lets the device run until `done`. The wait takes as long in real time, for the host timer.
void wait_until(const std::function<bool()>& done);
bool is_idle();

}  // namespace stand_in
