#pragma once

#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "models/batching/block_pool.hpp"
#include "models/tokenizer/tokenizer.hpp"

namespace torchlap::models {

struct SchedulerOptions {
  std::int64_t blocks = 0;
  std::int64_t block_size = 32;
  /// The most tokens in one step. A longer prompt is computed in chunks.
  std::int64_t batch_tokens = 512;
  bool share_prefixes = true;
};

/// The blocks that one sequence holds at its end. Its last token is never stored.
std::int64_t blocks_needed(std::int64_t prompt_tokens, std::int64_t output_tokens,
                           std::int64_t block_size);
/// Throws InputError if the sequence could not run even with the pool to itself.
void require_fits_pool(std::int64_t prompt_tokens, std::int64_t output_tokens,
                       const SchedulerOptions& options);

struct Sequence {
  std::int64_t id = 0;
  /// The prompt, and then the output so far.
  Tokens tokens{};
  std::int64_t prompt_length = 0;
  std::int64_t output_limit = 0;
  /// Copies, with the ids after this one, that branch off once the prompt is computed.
  std::int64_t forks = 0;

  /// Tokens whose keys and values are in `blocks`, or will be after the scheduled step.
  std::int64_t computed = 0;
  std::vector<BlockId> blocks{};
  /// Ends with the last full block.
  PrefixId prefix = 0;
  bool started = false;
};

/// Tokens `start` to `end` of a sequence.
struct Chunk {
  std::list<Sequence>::iterator sequence;
  std::int64_t start;
  std::int64_t end;

  std::int64_t size() const { return end - start; }
  /// The tokens to draw from its last logits: none in mid-prompt, and one more for each fork.
  std::int64_t draws() const {
    return end == std::ssize(sequence->tokens) ? 1 + sequence->forks : 0;
  }
};

struct Schedule {
  /// Those of one token come first.
  std::vector<Chunk> chunks;
  /// Blocks to copy, from and to, before the step.
  std::vector<std::pair<BlockId, BlockId>> copies;
};

struct SchedulerCounts {
  std::int64_t steps = 0;
  std::int64_t evictions = 0;
  std::int64_t prompt_tokens = 0;
  /// Prompt tokens that were found in another sequence's blocks.
  std::int64_t shared_tokens = 0;
  std::int64_t peak_blocks = 0;
};

/// Decides what each step computes: first come, first served. When blocks run out, the newest
/// sequence gives up its own and is computed again later, so the oldest always advances.
class Scheduler {
 public:
  struct Drawn {
    std::int64_t token;
    /// Ends the sequence before its limit.
    bool last;
  };

  /// With a `short_context` above 0, as LongRoPE has, the same tokens have other keys in a longer
  /// sequence. So the two share no blocks, and a sequence that outgrows it is computed again.
  explicit Scheduler(const SchedulerOptions& options, std::int64_t short_context = 0)
      : options_(options), short_context_(short_context), pool_(options.blocks) {}

  /// Throws InputError for a sequence larger than the whole pool.
  void add(std::int64_t id, Tokens prompt, std::int64_t output_limit, std::int64_t forks);
  bool idle() const { return waiting_.empty() && running_.empty(); }

  /// Not empty unless idle. A step must store the keys of all its chunks before any chunk attends,
  /// as one may share blocks that another fills.
  Schedule schedule();
  /// Takes what was drawn for the schedule's chunks, in their order.
  void advance(const Schedule& schedule, std::span<const Drawn> drawn);

  const BlockPool& pool() const { return pool_; }
  const SchedulerCounts& counts() const { return counts_; }

 private:
  using Place = std::list<Sequence>::iterator;

  bool make_room(Place sequence, Schedule& schedule);
  bool admit(Sequence& sequence);
  std::int64_t add_chunk(Place sequence, std::int64_t budget, Schedule& schedule);
  void restart(Place sequence);
  void release(Sequence& sequence);
  std::span<const std::int64_t> block_tokens(const Sequence& sequence, std::int64_t index) const;

  SchedulerOptions options_;
  std::int64_t short_context_;
  BlockPool pool_;
  /// Both in order of arrival, but that a restarted sequence runs again as the newest.
  std::list<Sequence> running_;
  std::list<Sequence> waiting_;
  SchedulerCounts counts_;
};

}  // namespace torchlap::models
