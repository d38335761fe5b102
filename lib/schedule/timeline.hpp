#pragma once

#include <cstdint>
#include <string>
#include <vector>

// A mixed run: one run of the baseline's pipeline, in which another backend's kernel takes half of
// the attention calls.
namespace torchlap::detail {

/// Which calls each kernel takes. Calls of one kind form groups of two blocks, and a coin says
/// which block of a group is the baseline's.
struct Mix {
  std::string baseline;
  /// Seeds the coins.
  std::uint64_t seed = 0;
  /// Calls in a block, for each kind.
  std::vector<std::int64_t> blocks;
  /// Turns every coin over, so that two runs give each call to each kernel.
  bool flipped = false;

  std::int64_t block(std::int64_t kind) const {
    return kind < std::ssize(blocks) ? blocks[kind] : 1;
  }
};

struct TimedCall {
  /// An index into `Timeline::parts`. Calls of one kind have much the same shape.
  std::int64_t kind = 0;
  bool by_baseline = true;
  double inside_s = 0;
  /// Until the next call or the end of the run, without planning.
  double after_s = 0;
};

struct TimedPlan {
  /// Counts the pipeline's plans in the order of their first use.
  std::int64_t number = 0;
  /// That of its calls.
  std::int64_t kind = 0;
  bool by_baseline = true;
  double seconds = 0;
};

struct Timeline {
  /// The part of the run that each kind of call belongs to, such as "decode".
  std::vector<std::string> parts;
  /// Until the first call.
  double before_s = 0;
  std::vector<TimedCall> calls;
  std::vector<TimedPlan> plans;
  /// The whole run as a sample would have it. The other times leave out spells in which other
  /// processes had the CPU.
  double wall_s = 0;
};

}  // namespace torchlap::detail
