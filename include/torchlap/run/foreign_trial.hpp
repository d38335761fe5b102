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
  /// How often the language has compiled code so far. A sample in which that rises is taken again.
  virtual std::int64_t compilations() const { return 0; }
  /// While the result lives, the work runs as written and not as compiled code.
  virtual std::shared_ptr<void> without_compiling() { return nullptr; }
  /// Calls so many of the language's layers that do nothing, to show what watching one costs.
  virtual void call_empty_layers(std::int64_t /*count*/) {}

  Outputs run(Lap& lap) final {
    work(lap, 1);
    return take_outputs();
  }
};

namespace detail {

/// An Override from another language, which can be recognised in another backend.
struct TORCHLAP_API ForeignOverride {
  Override apply;
  const void* identity;
  /// Whether it has had no effect if the run's operators stay the same.
  bool changes_operators;
  /// Whether other values are an effect too, as of a variant with other weights.
  bool changes_values;

  std::shared_ptr<void> operator()(const OverrideContext& context) const { return apply(context); }
};

/// Calls `run`, and gives a digest of its operators: their names, order and modes, and the forms of
/// their outputs. It is 0 for no operator.
TORCHLAP_API std::size_t digest_of_operators(const std::function<void()>& run);

}  // namespace detail
}  // namespace torchlap
