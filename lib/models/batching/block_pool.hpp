#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace torchlap::models {

using BlockId = std::int32_t;
/// Names the tokens from a sequence's start to the end of one of its full blocks. 0 is no tokens.
using PrefixId = std::int64_t;
/// No tokens, in a sequence that has LongRoPE's long frequencies and so other keys.
inline constexpr PrefixId kLongStart = -1;

/// Counts the users of each cache block, and knows which prefix each full block holds. A block with
/// no users keeps its contents until it is handed out again, the longest unused first.
class BlockPool {
 public:
  struct Cached {
    BlockId block;
    PrefixId prefix;
  };

  explicit BlockPool(std::int64_t blocks);

  std::int64_t size() const { return std::ssize(blocks_); }
  std::int64_t free() const { return std::ssize(free_); }
  std::int64_t users(BlockId block) const { return blocks_[block].users; }

  /// Some block must be free.
  BlockId allocate();
  void retain(BlockId block);
  void release(BlockId block);

  /// The block that holds `tokens` after `before`.
  std::optional<Cached> find(PrefixId before, std::span<const std::int64_t> tokens) const;
  /// Offers a full block to later sequences, and names the prefix that it ends.
  PrefixId publish(BlockId block, PrefixId before, std::span<const std::int64_t> tokens);

 private:
  /// By the tokens themselves, so that no hash collision can give a request another's keys.
  using Index = std::map<std::pair<PrefixId, std::vector<std::int64_t>>, Cached>;

  struct Block {
    std::int64_t users = 0;
    /// Valid while it has no users.
    std::list<BlockId>::iterator place;
    std::optional<Index::iterator> entry;
  };

  std::vector<Block> blocks_;
  std::list<BlockId> free_;
  Index index_;
  PrefixId last_prefix_ = 0;
};

}  // namespace torchlap::models
