// Each kernel here has one bug, and the default suite must find it.
#include "conformance/faulty.hpp"

namespace faulty {
namespace {

struct Broken {
  std::string name;
  Kernel kernel;
  /// Must be in the report.
  std::string finding;
  /// The only one that the kernel claims.
  at::ScalarType dtype = at::kFloat;
};

std::vector<Broken> misread_problems() {
  return {
      {"drops the mask", misreading_mask([](const Tensor&) { return Tensor(); }),
       "without the mask"},
      {"takes padding to be on the right", misreading_mask([](const Tensor& m) {
         return m.is_floating_point() ? m : at::arange(m.size(3)).lt(m.sum(3, true));
       }),
       "first sum(mask) keys"},
      {"adds a bool mask", misreading_mask([](const Tensor& m) { return m.to(at::kFloat); }),
       "added as 0 and 1"},
      {"uses one mask for the batch",
       misreading_mask([](const Tensor& m) { return m.narrow(0, 0, 1); }), "first sequence's mask"},
      {"uses one mask for all heads",
       misreading_mask([](const Tensor& m) { return m.narrow(1, 0, 1); }), "first head's mask"},
      {"drops a bias",
       misreading_mask([](const Tensor& m) { return m.is_floating_point() ? m.isfinite() : m; }),
       "read as a bool one"},
      {"is never causal",
       misreading([](Problem& p) { p.causal = p.window > 0 ? p.causal : Causal::none; }),
       "not causal"},
      {"aligns top-left only",
       misreading([](Problem& p) { p.causal = std::min(p.causal, Causal::top_left); }),
       "aligned top-left"},
      {"has a window one too wide",
       misreading([](Problem& p) { p.window += p.window > 0 ? 1 : 0; }), "one key too wide"},
      {"ignores the scale", misreading([](Problem& p) { p.scale.reset(); }), "default scale"},
      {"takes blocks to be in order",
       misreading([](Problem& p) { p.block_table = std::get<0>(p.block_table.sort(1)); },
                  Layout::paged),
       "layout=paged"},
      {"gives an empty sequence a token",
       misreading(
           [](Problem& p) {
             for (std::int64_t i = 1; i < p.batch; ++i) {
               if (p.kv_offsets[i] == p.kv_offsets[i - 1] &&
                   p.kv_offsets[i] < p.kv_offsets[i + 1]) {
                 ++p.kv_offsets[i];
               }
             }
           },
           Layout::varlen),
       "layout=varlen"},
  };
}

std::vector<Broken> wrong_arithmetic() {
  return {
      {"maps grouped heads by remainder", misbehaving([](Call& c) {
         const std::int64_t group = c.problem.heads / c.problem.kv_heads;
         Problem full = c.problem;
         full.kv_heads = full.heads;
         return right(full)(c.q, c.k.repeat({1, group, 1, 1}), c.v.repeat({1, group, 1, 1}));
       }),
       "h % kv_heads"},
      {"drops the keys after the last whole tile", misreading([](Problem& p) {
         if (!p.mask.defined() && p.kv_length > 64) {
           p.mask = at::arange(p.kv_length).lt(p.kv_length / 64 * 64).view({1, 1, 1, -1});
         }
       }),
       "q=1 kv=65 "},
      {"stops at 1024 keys", misreading([](Problem& p) {
         if (!p.mask.defined()) {
           p.mask = at::arange(p.kv_length).lt(1024).view({1, 1, 1, -1});
         }
       }),
       "q=1 kv=1025 "},
      {"drops the last element of an odd head", misbehaving([](Call& c) {
         c.q = c.q * at::arange(c.q.size(3)).lt(c.q.size(3) / 2 * 2);
         return c.run();
       }),
       "dim=33"},
      {"does not subtract the largest score", misbehaving([](Call& c) {
         const Tensor sums =
             c.q.matmul(c.k.repeat_interleave(c.problem.heads / c.problem.kv_heads, 1).mT())
                 .div(std::sqrt(c.q.size(3)))
                 .exp()
                 .sum(3, true);
         return c.run() * sums / sums;
       }),
       "logits=large"},
      {"computes fp32 in fp16",
       misbehaving([](Call& c) { return c.run().to(at::kHalf).to(c.q.scalar_type()); }),
       "failed (values)"},
      {"is a little off in bf16 only", misbehaving([](Call& c) {
         return c.run() * (c.q.scalar_type() == at::kBFloat16 ? 1.05 : 1);
       }),
       "dtype=bf16", at::kBFloat16},
      {"gives NaN for an empty row", misbehaving([](Call& c) {
         const Tensor output = c.run();
         return output.masked_fill(output.eq(0).all(3, true), NAN);
       }),
       "is nan and should be 0"},
      {"swallows NaN", misbehaving([](Call& c) { return c.run().nan_to_num(); }),
       "NaN in an attended value"},
      {"returns fp64", misbehaving([](Call& c) { return c.run().to(at::kDouble); }),
       "is fp64 on cpu and should be fp32"},
      {"throws on one key", misbehaving([](Call& c) {
         return c.k.size(2) == 1 ? throw std::runtime_error("oops") : c.run();
       }),
       "(exception): oops"},
  };
}

std::vector<Broken> wrong_memory() {
  return {
      {"takes inputs to be contiguous", misbehaving([](Call& c) {
         c.k = c.k.as_strided(c.k.sizes(), at::empty(c.k.sizes()).strides());
         return c.run();
       }),
       "view="},
      {"reads past the end, and multiplies by zero", misbehaving([](Call& c) {
         return c.run() + 0 * c.v.as_strided({1}, {1}, c.v.storage_offset() + c.v.numel());
       }),
       "reads memory outside its inputs"},
      {"reads whole blocks",
       misbehaving(
           [](Call& c) {
             return c.run() + 0 * c.v.index_select(0, c.problem.block_table.flatten()).sum();
           },
           Layout::paged),
       "reads memory outside its inputs"},
      {"changes its query", misbehaving([](Call& c) {
         const Tensor output = c.run();
         c.q.mul_(2);
         return output;
       }),
       "wrote to an input"},
      {"caches the values by address", misbehaving([](Call& c) {
         c.v = c.state = c.state.defined() ? c.state : c.v.clone();
         return c.run();
       }),
       "new values at the same address"},
      {"reuses its output", misbehaving([](Call& c) {
         return c.state = c.state.defined() ? c.state.copy_(c.run()) : c.run();
       }),
       "overwrote"},
      {"leaves empty rows unwritten", misbehaving([](Call& c) {
         const Tensor output = c.run();
         return at::where(output.eq(0), at::empty_like(output), output);
       }),
       "is nan and should be 0"},
      {"differs in the last bit from call to call", misbehaving([](Call& c) {
         const Tensor output = c.run();
         return std::exchange(c.state, output).defined() ? output.nextafter(2 * output) : output;
       }),
       "failed (repeats)"},
  };
}

void check_each_is_caught(const std::vector<Broken>& kernels) {
  for (const Broken& broken : kernels) {
    const Support support{.dtypes = {broken.dtype}};
    const Conformance result =
        check_conformance(broken.kernel, {.support = support, .max_failures = 1});
    INFO("a kernel that " << broken.name);
    REQUIRE(result.failures.size() == 1);
    CHECK_THAT(result.to_string(), ContainsSubstring(broken.finding));
    const Conformance rerun = check_conformance(
        broken.kernel, {.support = support, .cases = {result.failures[0].shrunk}});
    REQUIRE(rerun.failures.size() == 1);
    CHECK(rerun.failures[0].detail == result.failures[0].detail);
  }
}

}  // namespace

TEST_CASE("a misread problem is caught") { check_each_is_caught(misread_problems()); }
TEST_CASE("wrong arithmetic is caught") { check_each_is_caught(wrong_arithmetic()); }
TEST_CASE("misuse of memory is caught") { check_each_is_caught(wrong_memory()); }

TEST_CASE("a wrong gradient is caught on request") {
  const Kernel kernel = misbehaving([](Call& c) { return c.attend(c.q, c.k.detach(), c.v); });
  CHECK(check_conformance(kernel, {.cases = {"q=8 kv=8"}}).ok());
  CHECK_THAT(check_conformance(kernel, {.gradients = true, .cases = {"q=8 kv=8"}}).to_string(),
             ContainsSubstring("in the key's gradient"));
}

}  // namespace faulty
