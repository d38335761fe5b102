#include "models/batching/block_pool.hpp"

namespace torchlap::models {

BlockPool::BlockPool(std::int64_t blocks) : blocks_(blocks) {
  for (BlockId block = 0; block < blocks; ++block) {
    blocks_[block].place = free_.insert(free_.end(), block);
  }
}

BlockId BlockPool::allocate() {
  const BlockId block = free_.front();
  retain(block);
  if (const auto entry = std::exchange(blocks_[block].entry, std::nullopt)) {
    index_.erase(*entry);
  }
  return block;
}

void BlockPool::retain(BlockId block) {
  if (blocks_[block].users++ == 0) {
    free_.erase(blocks_[block].place);
  }
}

void BlockPool::release(BlockId block) {
  Block& released = blocks_[block];
  if (--released.users == 0) {
    // One that nobody can find again goes first, which spares the prefixes.
    released.place = free_.insert(released.entry ? free_.end() : free_.begin(), block);
  }
}

std::optional<BlockPool::Cached> BlockPool::find(PrefixId before,
                                                 std::span<const std::int64_t> tokens) const {
  const auto entry = index_.find({before, {tokens.begin(), tokens.end()}});
  return entry == index_.end() ? std::nullopt : std::optional(entry->second);
}

PrefixId BlockPool::publish(BlockId block, PrefixId before, std::span<const std::int64_t> tokens) {
  const auto [entry, is_new] =
      index_.try_emplace({before, {tokens.begin(), tokens.end()}}, Cached{block, ++last_prefix_});
  if (is_new) {
    blocks_[block].entry = entry;
  }
  return entry->second.prefix;
}

}  // namespace torchlap::models
