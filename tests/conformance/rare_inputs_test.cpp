// Each kernel here is right on normal values in contiguous tensors. One kind of input or one check
// is there to find its fault.
#include "conformance/faulty.hpp"

namespace faulty {
namespace {

struct Rare {
  std::string fault;
  Kernel kernel;
  /// In the lines of the cases that find it.
  std::string where;
  at::ScalarType dtype = at::kFloat;
  /// Empty for any.
  std::string check{};
};

std::vector<Rare> wrong_on_rare_inputs() {
  return {
      {"takes a mask to be contiguous", misreading_mask([](const Tensor& m) {
         return m.stride(3) == 1 ? m : m.mT().reshape(m.sizes());
       }),
       "mask_view=transposed"},
      {"takes -10000 to hide a key", misreading_mask([](const Tensor& m) {
         return m.is_floating_point() ? m.masked_fill(m.le(-1e4), -INFINITY) : m;
       }),
       "mask_type=large_bias"},
      {"stops at the first hidden tile after one that it saw", misreading_mask([](const Tensor& m) {
         if (m.is_floating_point() || m.size(2) == 1) {
           return m;
         }
         const Tensor seen = at::constant_pad_nd(m, {0, 127}).unfold(3, 128, 128).any(4);
         const Tensor gaps = seen.cumsum(3).gt(0).logical_and(seen.logical_not());
         return m.logical_and(
             gaps.cumsum(3).eq(0).repeat_interleave(128, 3).narrow(3, 0, m.size(3)));
       }),
       "mask=sparse"},
      {"gives a hidden key a weight of e^-20", misbehaving([](Call& c) {
         const Tensor scores = scores_of(c);
         return output_of(c, scores.maximum(scores.amax(3, true) - 20));
       }),
       "mask=", at::kFloat, "large hidden values"},
      {"takes the first tile's maximum for all", misbehaving(Online{.lag = 1e30}), "logits=rising"},
      {"casts bf16 queries to fp16", misbehaving([](Call& c) {
         c.q = in_half(c.q).to(c.q.scalar_type());
         return c.run();
       }),
       "values=huge", at::kBFloat16},
      {"keeps a top-left position in fp16", misplacing([](const Problem& p) {
         return p.causal == Causal::top_left ? in_half(own_keys(p)) : own_keys(p);
       }),
       "logits=diagonal", at::kBFloat16},
      {"drops 16 middle keys from late causal queries", misreading([](Problem& p) {
         if (p.causal == Causal::top_left && p.q_length > 1050 && !p.mask.defined()) {
           const Tensor middle = at::arange(p.kv_length).div(16, "floor").eq(60);
           p.mask =
               middle.logical_and(own_keys(p).gt(1050)).logical_not().view({1, 1, p.q_length, -1});
         }
       }),
       "values=growing", at::kBFloat16},
      {"flushes small outputs to zero",
       misbehaving([](Call& c) { return c.run().hardshrink(1e-8); }), "values=tiny"},
      {"loads from the aligned address below", misbehaving([](Call& c) {
         const std::int64_t offset = c.q.storage_offset() / 4 * 4;
         c.q = c.q.as_strided(c.q.sizes(), c.q.strides(), offset);
         return c.run();
       }),
       "view=unaligned"},
      {"knows its keys by their first element", misbehaving([](Call& c) {
         if (!c.state.defined() || !c.state[0][0][0][0].equal(c.k[0][0][0][0])) {
           c.state = c.k.clone();
         }
         return c.attend(c.q, c.state, c.v);
       }),
       "q=3", at::kFloat, "one new token"},
      {"knows a mask by its address",
       misreading_mask([kept = std::make_shared<std::pair<Tensor, Tensor>>()](const Tensor& m) {
         if (!kept->first.is_same(m)) {
           *kept = {m, m.clone()};
         }
         return kept->second;
       }),
       "mask=", at::kFloat, "a new mask or block table at the same address"},
  };
}

void check_rare_faults_are_caught(std::uint64_t seed) {
  for (const Rare& rare : wrong_on_rare_inputs()) {
    INFO("a kernel that " << rare.fault << ", at seed " << seed);
    const std::string check = failed_check(rare.kernel, rare.dtype, rare.where, seed);
    INFO("the check that fails is: " << check);
    CHECK((rare.check.empty() ? check != "none" && check != "exception" : check == rare.check));
  }
}

}  // namespace

TEST_CASE("faults on rare inputs are caught") { check_rare_faults_are_caught(0); }

TEST_CASE("faults on rare inputs are caught at 20 more seeds", "[.][seeds]") {
  check_rare_faults_are_caught(GENERATE(range(1, 21)));
}

}  // namespace faulty
