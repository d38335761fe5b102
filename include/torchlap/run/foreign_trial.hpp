#pragma once

#include <cstdint>

#include "torchlap/run/pipeline.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// A trial whose work is in another language. It is timed without the conversion of its result to
/// tensors, and where it can be, with one change of language for a whole batch of calls.
class TORCHLAP_API ForeignTrial : public Trial {
 public:
  /// Does the work `calls` times, and keeps the last result. `calls` is 1 if `uses_lap()`.
  virtual void work(Lap& lap, std::int64_t calls) = 0;
  /// Gives that result away.
  virtual Outputs take_outputs() = 0;
  /// Whether `work` times stages or counts with its lap.
  virtual bool uses_lap() const = 0;

  Outputs run(Lap& lap) final {
    work(lap, 1);
    return take_outputs();
  }
};

namespace detail {

/// Calls `run`, and gives a digest of its operators: their names, order and modes, and the forms of
/// their outputs. It is 0 for no operator.
TORCHLAP_API std::size_t digest_of_operators(const std::function<void()>& run);

}  // namespace detail
}  // namespace torchlap
