#include "models/batching/scheduler.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "torchlap/core/error.hpp"

namespace torchlap::models {

std::int64_t blocks_needed(std::int64_t prompt_tokens, std::int64_t output_tokens,
                           std::int64_t block_size) {
  return (prompt_tokens + output_tokens - 1 + block_size - 1) / block_size;
}

void require_fits_pool(std::int64_t prompt_tokens, std::int64_t output_tokens,
                       const SchedulerOptions& options) {
  const std::int64_t needed = blocks_needed(prompt_tokens, output_tokens, options.block_size);
  if (needed > options.blocks) {
    throw InputError(
        fmt::format("a request of {} prompt tokens and {} new ones needs {} blocks of {}, but the "
                    "whole pool has {}",
                    prompt_tokens, output_tokens, needed, options.block_size, options.blocks));
  }
}

void Scheduler::add(std::int64_t id, Tokens prompt, std::int64_t output_limit, std::int64_t forks) {
  const std::int64_t length = std::ssize(prompt);
  require_fits_pool(length, output_limit, options_);
  waiting_.push_back({id, std::move(prompt), length, output_limit, forks});
}

Schedule Scheduler::schedule() {
  Schedule schedule;
  std::int64_t budget = options_.batch_tokens;
  const std::int64_t evictions = counts_.evictions;
  for (auto sequence = running_.begin();
       sequence != running_.end() && budget > 0 && make_room(sequence, schedule); ++sequence) {
    budget -= add_chunk(sequence, budget, schedule);
  }
  // After an eviction, a newcomer would only be the next to go.
  while (counts_.evictions == evictions && budget > 0 && !waiting_.empty() &&
         admit(waiting_.front())) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
    budget -= add_chunk(std::prev(running_.end()), budget, schedule);
  }
  std::ranges::stable_partition(schedule.chunks,
                                [](const Chunk& chunk) { return chunk.size() == 1; });
  ++counts_.steps;
  counts_.peak_blocks = std::max(counts_.peak_blocks, pool_.size() - pool_.free());
  return schedule;
}

/// Gives the sequence a block of its own for its next token. False if it had to be evicted itself.
bool Scheduler::make_room(Place sequence, Schedule& schedule) {
  std::vector<BlockId>& blocks = sequence->blocks;
  const std::size_t index = sequence->computed / options_.block_size;
  // A partly filled block is shared only by forks, of which all but the last take a copy.
  const auto needs_block = [&] { return index == blocks.size() || pool_.users(blocks[index]) > 1; };
  while (needs_block() && pool_.free() == 0) {
    const auto newest = std::prev(running_.end());
    release(*newest);
    waiting_.splice(waiting_.begin(), running_, newest);
    ++counts_.evictions;
    if (newest == sequence) {
      return false;
    }
  }
  if (index == blocks.size()) {
    blocks.push_back(pool_.allocate());
  } else if (needs_block()) {
    const BlockId shared = std::exchange(blocks[index], pool_.allocate());
    schedule.copies.emplace_back(shared, blocks[index]);
    pool_.release(shared);
  }
  return true;
}

/// Takes blocks for all the tokens that the sequence has, or none.
bool Scheduler::admit(Sequence& sequence) {
  const std::int64_t length = std::ssize(sequence.tokens);
  sequence.prefix = short_context_ > 0 && length > short_context_ ? kLongStart : 0;
  // The last token is always computed, for its logits.
  while (options_.share_prefixes && sequence.computed + options_.block_size < length) {
    const auto cached =
        pool_.find(sequence.prefix, block_tokens(sequence, std::ssize(sequence.blocks)));
    if (!cached) {
      break;
    }
    pool_.retain(cached->block);
    sequence.blocks.push_back(cached->block);
    sequence.prefix = cached->prefix;
    sequence.computed += options_.block_size;
  }
  const std::int64_t needed = blocks_needed(length, 1, options_.block_size);
  if (needed - std::ssize(sequence.blocks) > pool_.free()) {
    release(sequence);
    return false;
  }
  while (std::ssize(sequence.blocks) < needed) {
    sequence.blocks.push_back(pool_.allocate());
  }
  if (!std::exchange(sequence.started, true)) {
    counts_.prompt_tokens += length;
    counts_.shared_tokens += sequence.computed;
  }
  return true;
}

std::int64_t Scheduler::add_chunk(Place sequence, std::int64_t budget, Schedule& schedule) {
  const Chunk chunk{
      sequence, sequence->computed,
      std::min<std::int64_t>(std::ssize(sequence->tokens), sequence->computed + budget)};
  schedule.chunks.push_back(chunk);
  sequence->computed = chunk.end;
  for (std::int64_t index = chunk.start / options_.block_size;
       options_.share_prefixes && index < chunk.end / options_.block_size; ++index) {
    sequence->prefix =
        pool_.publish(sequence->blocks[index], sequence->prefix, block_tokens(*sequence, index));
  }
  return chunk.size();
}

void Scheduler::advance(const Schedule& schedule, std::span<const Drawn> drawn) {
  auto next = drawn.begin();
  for (const Chunk& chunk : schedule.chunks) {
    const std::int64_t draws = chunk.draws();
    auto sequence = chunk.sequence;
    for (std::int64_t fork = draws - 1; fork > 0; --fork) {
      sequence->forks = 0;
      running_.insert(std::next(sequence), *sequence)->id += fork;
      std::ranges::for_each(sequence->blocks, [&](BlockId block) { pool_.retain(block); });
    }
    for (std::int64_t draw = 0; draw < draws; ++draw, ++next) {
      sequence->tokens.push_back(next->token);
      if (next->last ||
          std::ssize(sequence->tokens) == sequence->prompt_length + sequence->output_limit) {
        release(*sequence);
        sequence = running_.erase(sequence);
      } else if (std::ssize(sequence->tokens) == short_context_ + 1) {
        restart(sequence++);
      } else {
        ++sequence;
      }
    }
  }
}

void Scheduler::restart(Place sequence) {
  release(*sequence);
  const auto later = std::ranges::find_if(
      waiting_, [&](const Sequence& waiting) { return waiting.id > sequence->id; });
  waiting_.splice(later, running_, sequence);
}

/// The last block first, so that a prefix's start is the last of it to be overwritten.
void Scheduler::release(Sequence& sequence) {
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back()) {
    pool_.release(sequence.blocks.back());
  }
  sequence.computed = 0;
  sequence.prefix = 0;
}

std::span<const std::int64_t> Scheduler::block_tokens(const Sequence& sequence,
                                                      std::int64_t index) const {
  return std::span(sequence.tokens).subspan(index * options_.block_size, options_.block_size);
}

}  // namespace torchlap::models
