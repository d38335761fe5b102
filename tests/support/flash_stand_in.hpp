#pragma once

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>

#include <string>
#include <vector>

// What CUDA attention operators compute and what they refuse, on the CPU, to test how torchlap
// calls them.
namespace stand_in {

/// A boxed call's arguments, by name.
class Arguments {
 public:
  Arguments(const c10::OperatorHandle& handle, torch::jit::Stack* stack)
      : schema_(handle.schema()),
        stack_(stack),
        values_(torch::jit::pop(*stack, schema_.arguments().size())) {}

  /// None for a name that the schema lacks.
  c10::IValue operator[](const std::string& name) const {
    const auto index = schema_.argumentIndexWithName(name);
    return index ? values_[*index] : c10::IValue();
  }
  at::Tensor tensor(std::size_t position) const { return values_[position].toTensor(); }

  /// Gives the output as the first result, and blanks for the rest.
  void finish(const at::Tensor& output) const {
    for (const c10::Argument& result : schema_.returns()) {
      const c10::TypeKind kind = result.type()->kind();
      if (kind == c10::TypeKind::ListType) {
        stack_->emplace_back(std::vector{output});
      } else if (kind == c10::TypeKind::TensorType) {
        stack_->emplace_back(&result == schema_.returns().data() ? output : at::empty({0}));
      } else {
        stack_->emplace_back(0);
      }
    }
  }

 private:
  const c10::FunctionSchema& schema_;
  torch::jit::Stack* stack_;
  std::vector<c10::IValue> values_;
};

inline void require_aligned(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.stride(-1) == 1, "the last dimension must be contiguous");
  TORCH_CHECK(tensor.storage_offset() % 8 == 0, "the address must be aligned");
  for (std::int64_t dim = 0; dim + 1 < tensor.dim(); ++dim) {
    TORCH_CHECK(tensor.size(dim) == 1 || tensor.stride(dim) % 8 == 0,
                "strides must be multiples of 8");
  }
}

inline void require_heads(const Arguments& call, bool half_only) {
  for (std::size_t i = 0; i < 3; ++i) {
    const at::Tensor input = call.tensor(i);
    require_aligned(input);
    TORCH_CHECK(input.size(-1) % 8 == 0 && input.size(-1) <= 256, "bad head size");
    TORCH_CHECK(!half_only || input.element_size() == 2, "only fp16 and bf16");
  }
}

/// Bool [q, kv]: query i sees keys up to i + diagonal.
inline at::Tensor lower(std::int64_t queries, std::int64_t keys, std::int64_t diagonal) {
  return at::ones({queries, keys}, at::kBool).tril(diagonal);
}

/// [..., length, heads, dim], computed in fp32.
inline at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const std::optional<at::Tensor>& mask, double scale) {
  const auto wide = [](const at::Tensor& input) { return input.transpose(-3, -2).to(at::kFloat); };
  return at::native::scaled_dot_product_attention(wide(q), wide(k), wide(v), mask, 0, false, scale,
                                                  true)
      .transpose(-3, -2)
      .to(q.scalar_type());
}

/// FlashAttention aligns bottom-right, and reads a negative window as none.
inline at::Tensor flash_dense(const Arguments& call, const at::Tensor& q, const at::Tensor& k,
                              const at::Tensor& v, double scale) {
  const std::int64_t queries = q.size(-3);
  const std::int64_t keys = k.size(-3);
  if (queries == 0 || keys == 0) {
    return at::zeros_like(q);
  }
  const std::int64_t left = call["window_size_left"].toOptional<std::int64_t>().value_or(-1);
  const std::int64_t right =
      call["is_causal"].toBool()
          ? 0
          : call["window_size_right"].toOptional<std::int64_t>().value_or(-1);
  at::Tensor mask = lower(queries, keys, right < 0 ? keys : keys - queries + right);
  if (left >= 0) {
    mask = mask.triu(keys - queries - left);
  }
  return attend(q, k, v, mask, scale);
}

/// The names differ between libtorch's operator and the Hub's.
struct FlashNames {
  std::string scale;
  std::string offsets;
  std::string longest;
};

/// A call's block table, under any of its names, with the lengths that go with it.
class BlockTable {
 public:
  explicit BlockTable(const Arguments& call) {
    for (const auto& [table, lengths] : {std::pair{"block_table", "seqused_k"},
                                         {"block_table_", "seqused_k_"},
                                         {"page_table", "seqused_k"}}) {
      if (!call[table].isNone()) {
        table_ = call[table].toTensor();
        lengths_ = call[lengths].toTensor();
        TORCH_CHECK(table_.scalar_type() == at::kInt && lengths_.scalar_type() == at::kInt &&
                        table_.stride(1) == 1,
                    "the table and the lengths must be contiguous int32");
        ++uses;
      }
    }
    if (!call["page_table"].isNone()) {
      TORCH_CHECK(call["cu_seqlens_k"].isNone(), "a page table goes with no offsets of keys");
    } else if (is_given()) {
      TORCH_CHECK(call.tensor(1).size(1) % 256 == 0, "blocks must be multiples of 256");
    }
  }

  bool is_given() const { return table_.defined(); }
  at::Tensor tokens_of(const at::Tensor& blocks, std::int64_t sequence) const {
    return blocks.index_select(0, table_[sequence])
        .flatten(0, 1)
        .narrow(0, 0, lengths_[sequence].item<int>());
  }

  /// The calls so far that had one.
  static inline std::int64_t uses = 0;

 private:
  at::Tensor table_;
  at::Tensor lengths_;
};

inline at::Tensor flash(const Arguments& call, const FlashNames& names) {
  require_heads(call, true);
  const at::Tensor q = call.tensor(0);
  const at::Tensor k = call.tensor(1);
  const at::Tensor v = call.tensor(2);
  TORCH_CHECK(k.sizes() == v.sizes(), "keys and values must have one shape");
  const double scale = call[names.scale].toDouble();
  const bool packed = !call[names.offsets + "q"].isNone();
  TORCH_CHECK(q.dim() == (packed ? 3 : 4), "wrong number of dimensions");
  if (!packed) {
    return flash_dense(call, q, k, v, scale);
  }
  const BlockTable table(call);
  TORCH_CHECK(k.dim() == (table.is_given() ? 4 : 3), "wrong number of dimensions");
  const auto sequence = [&](const at::Tensor& tokens, const std::string& side, std::int64_t i) {
    if (side == "k" && table.is_given()) {
      return table.tokens_of(tokens, i);
    }
    const at::Tensor offsets = call[names.offsets + side].toTensor();
    TORCH_CHECK(offsets.scalar_type() == at::kInt, "offsets must be int32");
    at::Tensor own = tokens.slice(0, offsets[i].item<int>(), offsets[i + 1].item<int>());
    TORCH_CHECK(own.size(0) <= call[names.longest + side].toInt(),
                "a sequence is longer than the longest");
    return own;
  };
  const std::int64_t batch = call[names.offsets + "q"].toTensor().size(0) - 1;
  TORCH_CHECK(call[names.longest + "q"].toInt() > 1 || q.size(0) == batch,
              "the decoding path needs one query a sequence");
  std::vector<at::Tensor> parts(batch);
  for (std::int64_t i = 0; i < batch; ++i) {
    parts[i] =
        flash_dense(call, sequence(q, "q", i), sequence(k, "k", i), sequence(v, "k", i), scale);
  }
  return at::cat(parts);
}

}  // namespace stand_in
