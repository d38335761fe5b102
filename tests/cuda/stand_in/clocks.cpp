#include "clocks.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <stdexcept>
#include <thread>

#include "runtime.hpp"

namespace stand_in {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

struct Clocks {
  double host = 0;
  /// Those with work pending.
  std::vector<Queue*> busy;
};

Clocks& clocks() { return lasting<Clocks>(); }

double start_of_next(const Queue& queue) {
  const Work& work = queue.pending.front();
  double start = std::max(queue.free_at, work.queued_at);
  for (const auto& mark : work.awaits) {
    start = std::max(start, mark->reached_at.value_or(kNever));
  }
  return start;
}

bool is_released(const Work& work) { return work.is_released && work.is_released(); }

/// The host's clock stands still between calls, so a release that is first seen now happened now.
double end_of_next(const Queue* queue) {
  const double start = start_of_next(*queue);
  const Work& work = queue->pending.front();
  return is_released(work) ? std::max(start, clocks().host) : start + work.seconds;
}

/// Ends the work that ends first, unless that is after `limit`.
bool end_next(double limit) {
  std::vector<Queue*>& busy = clocks().busy;
  const auto first = std::ranges::min_element(busy, {}, end_of_next);
  if (first == busy.end() || end_of_next(*first) > limit) {
    return false;
  }
  Queue& queue = **first;
  queue.free_at = end_of_next(&queue);
  const Work work = std::move(queue.pending.front());
  queue.pending.pop_front();
  if (queue.pending.empty()) {
    busy.erase(first);
  }
  clocks().host = std::max(clocks().host, queue.free_at);
  if (work.reaches) {
    work.reaches->reached_at = queue.free_at;
  }
  if (!is_released(work)) {
    for (const auto& effect : work.effects) {
      effect();
    }
  }
  return true;
}

void end_due_work() {
  while (end_next(clocks().host)) {
  }
}

void pass_real_time(double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  // A sleep may end far too late for a short wait.
  std::this_thread::sleep_until(end - std::chrono::microseconds(200));
  while (Clock::now() < end) {
  }
}

}  // namespace

void spend(double seconds) {
  end_due_work();
  clocks().host += seconds;
  end_due_work();
}

void enqueue(Queue& queue, Work work) {
  if (queue.pending.size() >= kQueueDepth) {
    wait_until([&] { return queue.pending.size() < kQueueDepth; });
  }
  if (queue.pending.empty()) {
    clocks().busy.push_back(&queue);
  }
  work.queued_at = clocks().host;
  queue.pending.push_back(std::move(work));
}

void after_pending(Queue& queue, std::function<void()> effect) {
  if (queue.pending.empty()) {
    effect();
  } else if (queue.pending.back().is_released) {
    enqueue(queue, {.effects = {std::move(effect)}});
  } else {
    queue.pending.back().effects.push_back(std::move(effect));
  }
}

void wait_until(const std::function<bool()>& done) {
  end_due_work();
  const double start = clocks().host;
  while (!done()) {
    if (!end_next(std::numeric_limits<double>::max())) {
      throw std::logic_error("CUDA stand-in: the host waits for work that can never end");
    }
  }
  pass_real_time(clocks().host - start);
  spend(kCallCost);
}

bool is_idle() { return clocks().busy.empty(); }

}  // namespace stand_in
