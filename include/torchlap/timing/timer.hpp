#pragma once

#include <c10/core/Stream.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/core/error.hpp"
#include "torchlap/core/seconds.hpp"
#include "torchlap/timing/lap.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// The time of a batch of calls.
struct Timing {
  /// The sample: until the work was done.
  Seconds elapsed{};
  /// What the host spent issuing the work, where the timer can tell.
  std::optional<Seconds> host{};
  /// What was unusual about this measurement. Reports count the samples that carry each flag.
  std::vector<std::string> flags{};
  /// The timer was asked to leave launch gaps out, and could not. A study then keeps them for every
  /// backend of the workload.
  bool hold_failed = false;
};

/// One call of the work. It returns the tensors that it wrote, which live until the next call.
using Body = std::function<const Outputs&()>;

/// Times one cell's calls. It owns the call, so it can block, capture, replay or retry.
class TORCHLAP_API Timer {
 public:
  virtual ~Timer() = default;

  /// Times `calls` calls, and returns once the device has finished them.
  virtual Timing measure(const Body& body, std::int64_t calls) = 0;
  /// True if it replays a recording of `body`, in which stages cannot be timed.
  virtual bool replays() const { return false; }
  /// What the results record as their `timer`.
  virtual std::string name() const { return "custom"; }
  /// Whether it follows `TimerContext::short_calls`.
  virtual bool removes_launch_gaps() const { return true; }
  /// True if it gives the plain time from a call's start to its end. Runs may then also be paired
  /// by calls, whose times torchlap reads itself.
  virtual bool pairs_by_calls() const { return false; }
};

/// What a TimerFactory is told about the cell that it is to time.
struct TimerContext {
  /// Where the work is queued, and on which device.
  c10::Stream stream;
  /// The calls are short, and the gaps between their launches are to be left out. It is the same
  /// for every backend of a workload.
  bool short_calls = false;
  /// What the calls draw from, besides the default generator.
  std::vector<at::Generator> generators{};
};

/// A timer found that the work it timed does not compute the result. The cell is `wrong`.
class TORCHLAP_API WrongResult : public Error {
 public:
  using Error::Error;
};

/// Makes the timer of one cell. Throws Unsupported if it cannot time that device.
using TimerFactory = std::function<std::unique_ptr<Timer>(const TimerContext&)>;

/// The host's clock, around a wait for the whole device before and after.
TORCHLAP_API std::unique_ptr<Timer> host_timer(const TimerContext& context);
/// Device events on the stream. The default everywhere but on the CPU, which has none. With
/// `short_calls` it holds the stream while they are queued, and follows work on other streams to
/// its end.
TORCHLAP_API std::unique_ptr<Timer> event_timer(const TimerContext& context);
/// Captures the call into a graph and times its replays, which leaves launch costs out. Throws
/// Unsupported on a device with no graphs.
TORCHLAP_API std::unique_ptr<Timer> graph_timer(const TimerContext& context);

}  // namespace torchlap
