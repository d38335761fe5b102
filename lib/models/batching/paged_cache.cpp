#include "models/batching/paged_cache.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "models/decoder/dense.hpp"
#include "models/decoder/layer_plans.hpp"
#include "torchlap/attention/scope.hpp"

namespace torchlap::models {
namespace {

using attention::Layout;
using Chunks = std::span<const Chunk>;

/// Adds where the cache keeps tokens `start` to `end` of the chunk's sequence.
void add_slots(const Chunk& chunk, std::int64_t start, std::int64_t end, std::int64_t block_size,
               Tokens& slots) {
  for (std::int64_t position = start; position < end; ++position) {
    slots.push_back(chunk.sequence->blocks[position / block_size] * block_size +
                    position % block_size);
  }
}

attention::Problem problem_of(Chunks chunks, Layout layout) {
  attention::Problem problem{.layout = layout, .batch = std::ssize(chunks)};
  for (const Chunk& chunk : chunks) {
    problem.q_length = std::max(problem.q_length, chunk.size());
    problem.kv_length = std::max(problem.kv_length, chunk.end);
  }
  if (layout != Layout::bshd) {
    problem.q_offsets = problem.kv_offsets = {0};
    for (const Chunk& chunk : chunks) {
      problem.q_offsets.push_back(problem.q_offsets.back() + chunk.size());
      problem.kv_offsets.push_back(problem.kv_offsets.back() + chunk.end);
    }
  }
  return problem;
}

at::Tensor block_table_of(Chunks chunks, std::int64_t columns) {
  at::Tensor table = at::zeros({std::ssize(chunks), columns}, at::kInt);
  for (std::int64_t row = 0; row < std::ssize(chunks); ++row) {
    const std::vector<BlockId>& blocks = chunks[row].sequence->blocks;
    std::copy_n(blocks.begin(), std::min<std::int64_t>(columns, std::ssize(blocks)),
                table.data_ptr<BlockId>() + row * columns);
  }
  return table;
}

/// One attention call, on some neighbouring chunks of a step. In a dense layout their sizes agree.
class ChunkGroup {
 public:
  ChunkGroup(const Decoder& decoder, Chunks chunks, Layout layout, std::int64_t block_size)
      : problem_(problem_of(chunks, layout)) {
    Tokens slots;
    for (const Chunk& chunk : chunks) {
      queries_ += chunk.size();
      if (layout != Layout::paged) {
        // Padding goes on the left, which keeps the last key in line with the last query.
        slots.insert(slots.end(), layout == Layout::bshd ? problem_.kv_length - chunk.end : 0,
                     chunk.sequence->blocks[0] * block_size);
        add_slots(chunk, 0, chunk.end, block_size, slots);
      }
    }
    if (layout == Layout::paged) {
      problem_.block_size = block_size;
      problem_.block_table =
          block_table_of(chunks, (problem_.kv_length + block_size - 1) / block_size);
    } else {
      slots_ = upload(at::tensor(slots, at::kLong), decoder.options().device());
      gathered_ =
          at::empty({2, std::ssize(slots), decoder.config().kv_heads, decoder.config().head_dim},
                    decoder.options());
    }
    if (layout == Layout::bshd) {
      mask_padding(chunks);
    }
    plans_.emplace(decoder, problem_);
  }

  std::int64_t queries() const { return queries_; }

  /// `blocks` is the layer's keys and then its values.
  at::Tensor attend(std::int64_t layer, const at::Tensor& query, const at::Tensor& blocks,
                    Lap& lap) const {
    const attention::Attend& kernel = (*plans_)[layer];
    if (problem_.layout == Layout::paged) {
      return kernel(query, blocks[0], blocks[1]);
    }
    at::Tensor key = gathered_[0];
    at::Tensor value = gathered_[1];
    {
      const auto stage = lap.stage("gather");
      at::index_select_out(key, blocks[0].flatten(0, 1), 0, slots_);
      at::index_select_out(value, blocks[1].flatten(0, 1), 0, slots_);
    }
    if (problem_.layout == Layout::varlen) {
      return kernel(query, key, value);
    }
    const auto batched = [&](const at::Tensor& tokens) {
      return tokens.unflatten(0, {problem_.batch, -1});
    };
    return kernel(batched(query), batched(key), batched(value)).flatten(0, 1);
  }

 private:
  void mask_padding(Chunks chunks) {
    Tokens padding(chunks.size());
    std::ranges::transform(chunks, padding.begin(),
                           [&](const Chunk& chunk) { return problem_.kv_length - chunk.end; });
    if (std::ranges::max(padding) > 0) {
      problem_.mask = at::arange(problem_.kv_length, at::kLong) >=
                      at::tensor(padding, at::kLong).view({-1, 1, 1, 1});
    }
  }

  attention::Problem problem_;
  std::int64_t queries_ = 0;
  at::Tensor slots_;
  at::Tensor gathered_;
  std::optional<LayerPlans> plans_;
};

std::vector<ChunkGroup> groups_of(const Decoder& decoder, Chunks chunks, std::int64_t block_size) {
  const std::vector<Layout> layouts = attention::current_layouts();
  for (const Layout ragged : {Layout::paged, Layout::varlen}) {
    if (std::ranges::count(layouts, ragged) > 0) {
      return {ChunkGroup(decoder, chunks, ragged, block_size)};
    }
  }
  // Padding every single token to the size of a prompt's chunk would multiply the work.
  std::vector<ChunkGroup> groups;
  while (!chunks.empty()) {
    const auto other = std::ranges::find_if(
        chunks, [&](const Chunk& chunk) { return chunk.size() != chunks[0].size(); });
    groups.emplace_back(decoder, Chunks(chunks.begin(), other), Layout::bshd, block_size);
    chunks = Chunks(other, chunks.end());
  }
  return groups;
}

}  // namespace

PagedCache::PagedCache(const Decoder& decoder, std::int64_t blocks, std::int64_t block_size)
    : decoder_(&decoder) {
  const DecoderConfig& config = decoder.config();
  require_memory(fmt::format("a KV cache of {} blocks of {} tokens", blocks, block_size),
                 static_cast<double>(blocks * block_size) *
                     static_cast<double>(cache_bytes_per_token(decoder)),
                 decoder.options().device());
  storage_ = at::zeros({config.layers, 2, blocks, block_size, config.kv_heads, config.head_dim},
                       decoder.options());
}

LayerAttention PagedCache::attention(const Schedule& schedule, Lap& lap) const {
  const std::int64_t block_size = storage_.size(3);
  for (const auto& [from, to] : schedule.copies) {
    storage_.select(2, to).copy_(storage_.select(2, from));
  }
  Tokens slots;
  for (const Chunk& chunk : schedule.chunks) {
    add_slots(chunk, chunk.start, chunk.end, block_size, slots);
  }
  return [this, &lap, groups = groups_of(*decoder_, schedule.chunks, block_size),
          written = upload(at::tensor(slots, at::kLong), storage_.device())](
             std::int64_t layer, const at::Tensor& qkv) {
    const DecoderConfig& config = decoder_->config();
    const at::Tensor blocks = storage_[layer];
    blocks.flatten(1, 2).index_copy_(
        1, written, qkv.slice(1, config.heads).unflatten(1, {2, -1}).transpose(0, 1));
    std::vector<at::Tensor> outputs;
    outputs.reserve(groups.size());
    std::int64_t first = 0;
    for (const ChunkGroup& group : groups) {
      outputs.push_back(group.attend(
          layer, qkv.narrow(0, first, group.queries()).narrow(1, 0, config.heads), blocks, lap));
      first += group.queries();
    }
    return (outputs.size() == 1 ? outputs[0] : at::cat(outputs)).flatten(1);
  };
}

}  // namespace torchlap::models
