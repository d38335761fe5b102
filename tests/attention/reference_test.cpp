#include "attention/reference.hpp"

#include "support/catch.hpp"
#include "timing/memory_meter.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace torchlap::reference_tests {
namespace {

using attention::detail::EmptyRows;

TEST_CASE("the reference needs at most 8 times the bytes of its inputs", "[large]") {
  const std::string shape = GENERATE(
      "batch=4 heads=32 kv_heads=8 q=1 kv=1024 dim=128", "heads=128 kv_heads=1 q=1 kv=16384 dim=64",
      "heads=16 kv_heads=2 q=1024 kv=1024 dim=128 causal=1", "heads=8 q=8192 kv=16 dim=64",
      "heads=1 q=4096 kv=4096 dim=128 causal=1 lengths=4000",
      "batch=4 heads=32 kv_heads=8 q=1 kv=1024 dim=128 page=16");
  const attention::Case call = attention::make_case("attention dtype=bf16 " + shape);
  const auto bytes =
      static_cast<double>(call.query.nbytes() + call.key.nbytes() + call.value.nbytes());
  const detail::MemoryUse use = detail::measure_memory(at::kCPU, [&] {
    attention::detail::expect(call.problem, {call.query, call.key, call.value}, EmptyRows::finite);
  });
  CAPTURE(shape);
  CHECK(static_cast<double>(use.peak) / bytes <= 8);
}

TEST_CASE("the reference is libtorch's fp64 attention, however it is cut into tiles") {
  // Parts of a group, of the heads of keys, of the batch and of the rows.
  const auto [batch, heads, kv_heads, queries, keys] = GENERATE(table<int, int, int, int, int>(
      {{1, 14, 2, 3, 5000}, {2, 10, 5, 2, 5000}, {7, 2, 1, 3, 3000}, {2, 4, 2, 150, 700}}));
  const attention::Problem problem{.dtype = at::kDouble,
                                   .batch = batch,
                                   .heads = heads,
                                   .kv_heads = kv_heads,
                                   .q_length = queries,
                                   .kv_length = keys,
                                   .head_dim = 2,
                                   .mask = at::randn({batch, heads, queries, keys}, at::kDouble)};
  const at::Tensor q = at::randn({batch, heads, queries, 2}, at::kDouble);
  const at::Tensor k = at::randn({batch, kv_heads, keys, 2}, at::kDouble);
  const at::Tensor v = at::randn_like(k);
  CHECK_THAT(
      attention::detail::naive_attention(problem, {q, k, v}, at::kDouble),
      CloseTo(at::scaled_dot_product_attention(q, k, v, problem.mask, 0, false, {}, true), 1e-12));
}

}  // namespace
}  // namespace torchlap::reference_tests
