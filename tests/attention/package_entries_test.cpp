// The functions that stand for libtorch's in a package, called as a package calls them. They do not
// look at the device, so CUDA's run here on the CPU. tests/pipelines/test_packages.py has packages.
#include "attention/hooks/package_entries.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cuda.h>

#include <array>
#include <limits>

#include "attention/choice.hpp"
#include "support/catch.hpp"
#include "torchlap/attention/sdpa.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace torchlap::package_tests {
namespace {

using attention::detail::LogSumExpUse;

#define TORCHLAP_REPLACEMENT(entry, use) \
  reinterpret_cast<decltype(&(entry))>(  \
      attention::detail::find_package_entry(#entry)->replacement(use))

/// One call's tensors: 3 queries in 4 heads, and 5 keys in 2.
struct EntryCall {
  EntryCall() = default;
  EntryCall(const EntryCall&) = delete;
  EntryCall& operator=(const EntryCall&) = delete;
  ~EntryCall() {
    for (AtenTensorHandle handle : handles) {
      aoti_torch_delete_tensor_object(handle);
    }
  }

  static AtenTensorHandle in(at::Tensor& tensor) {
    return reinterpret_cast<AtenTensorHandle>(&tensor);
  }
  AtenTensorHandle* out(std::size_t index) { return &handles.at(index); }
  const at::Tensor& result(std::size_t index) const {
    return *reinterpret_cast<const at::Tensor*>(handles.at(index));
  }

  void cpu_flash(LogSumExpUse use, double dropout = 0) {
    AtenTensorHandle mask = in(bias);
    const auto function =
        TORCHLAP_REPLACEMENT(aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu, use);
    const AOTITorchError code =
        function(in(q), in(k), in(v), dropout, 1, &mask, &scale, out(0), out(1));
    REQUIRE(code == AOTI_TORCH_SUCCESS);
  }

  /// Holds the results to attention in which query i sees the keys up to i + `diagonal`.
  void check(std::int64_t diagonal, bool has_bias, const at::Tensor& log_sum_exp) const {
    const at::Tensor scores =
        (q.matmul(k.repeat_interleave(2, 1).mT()) * scale + (has_bias ? bias : at::zeros({1})))
            .masked_fill(at::ones({3, 5}, at::kBool).triu(diagonal + 1),
                         -std::numeric_limits<double>::infinity());
    CHECK_THAT(result(0), CloseTo(scores.softmax(3).matmul(v.repeat_interleave(2, 1)), 1e-5));
    CHECK_THAT(log_sum_exp, CloseTo(scores.logsumexp(3), 1e-5));
  }

  /// Laid out as [length, batch, heads, dim], which is no kernel's own order.
  at::Tensor q = at::randn({3, 2, 4, 8}).permute({1, 2, 0, 3});
  at::Tensor k = at::randn({2, 2, 5, 8});
  at::Tensor v = at::randn({2, 2, 5, 8});
  at::Tensor bias = at::randn({2, 1, 1, 5}).expand({2, 4, 3, 5});
  double scale = 0.3;
  std::int64_t length = 0;
  std::array<AtenTensorHandle, 4> handles{};
};

attention::Kernel kernel_named(const std::string& name) {
  return attention::find_kernel(name).value();
}

TEST_CASE("a package gets the results of libtorch's CPU operator, with their strides") {
  const std::string kernel = GENERATE("math", "native");
  EntryCall call;
  const auto [output, sums] = at::_scaled_dot_product_flash_attention_for_cpu(
      call.q, call.k, call.v, 0, true, call.bias, call.scale);
  const attention::Scope scope(kernel_named(kernel));
  int observed = 0;
  attention::current_selection()->observer = [&](const torchlap::detail::Call& observed_call) {
    const auto& real = attention::detail::Call::from(observed_call);
    ++observed;
    at::Tensor result = real.run();
    if (kernel == "native") {  // as an audit does
      real.attend(real.query.neg(), real.key, real.value);
    }
    return result;
  };
  call.cpu_flash(LogSumExpUse::read);
  CHECK(observed == 1);
  call.check(0, true, call.result(1));
  CHECK(call.result(0).strides() == output.strides());
  CHECK(call.result(1).strides() == sums.strides());
  if (kernel == "native") {
    CHECK(call.result(0).equal(output));
  }
}

TEST_CASE("a package gets the CPU operator's log-sum-exp for a query that sees no key") {
  EntryCall call;
  call.bias = call.bias.contiguous();
  call.bias.select(2, 1).fill_(-std::numeric_limits<double>::infinity());
  const auto [output, sums] = at::_scaled_dot_product_flash_attention_for_cpu(
      call.q, call.k, call.v, 0, true, call.bias, call.scale);
  const attention::Scope scope(kernel_named("math"));
  call.cpu_flash(LogSumExpUse::read);
  CHECK_THAT(call.result(0), CloseTo(output, 1e-5));
  CHECK_THAT(call.result(1), CloseTo(sums, 1e-5));
}

TEST_CASE("a package gets results laid out as each CUDA operator's") {
  constexpr LogSumExpUse kRead = LogSumExpUse::read;
  const attention::Scope scope(kernel_named("math"));
  EntryCall c;
  AtenTensorHandle q = EntryCall::in(c.q);
  AtenTensorHandle k = EntryCall::in(c.k);
  AtenTensorHandle v = EntryCall::in(c.v);
  AtenTensorHandle bias = EntryCall::in(c.bias);
  SECTION("FlashAttention, which aligns causality with the last key") {
    TORCHLAP_REPLACEMENT(aoti_torch_cuda__scaled_dot_product_flash_attention, kRead)
    (q, k, v, 0, 1, 0, &c.scale, c.out(0), c.out(1), nullptr, nullptr, &c.length, &c.length,
     c.out(2), c.out(3), nullptr);
    c.check(2, false, c.result(1));
    CHECK(c.result(0).strides() == c.q.strides());
    CHECK(c.result(1).is_contiguous());
  }
  SECTION("the memory-efficient one, which pads its log-sum-exp") {
    TORCHLAP_REPLACEMENT(aoti_torch_cuda__scaled_dot_product_efficient_attention, kRead)
    (q, k, v, &bias, 1, 0, 1, &c.scale, c.out(0), c.out(1), c.out(2), c.out(3));
    c.check(0, true, c.result(1).narrow(2, 0, 3));
    CHECK(c.result(0).transpose(1, 2).is_contiguous());
    CHECK(c.result(1).size(2) == 32);
  }
  SECTION("cuDNN's") {
    TORCHLAP_REPLACEMENT(aoti_torch_cuda__scaled_dot_product_cudnn_attention, kRead)
    (q, k, v, &bias, 1, 0, 1, 0, &c.scale, c.out(0), c.out(1), nullptr, nullptr, &c.length,
     &c.length, c.out(2), c.out(3), nullptr);
    c.check(0, true, c.result(1).select(3, 0));
    CHECK(c.result(0).strides() == c.q.strides());
  }
}

TEST_CASE("a package's call is declined for what the kernel lacks") {
  const attention::Scope scope(kernel_named("flash"));
  EntryCall call;
  CHECK_THROWS_WITH(call.cpu_flash(LogSumExpUse::read),
                    ContainsSubstring("reads attention's log-sum-exp, which flash does not give"));
  CHECK_THROWS_WITH(call.cpu_flash(LogSumExpUse::unread, 0.1), ContainsSubstring("dropout"));
  call.cpu_flash(LogSumExpUse::unread);
  CHECK_FALSE(call.result(1).defined());
}

TEST_CASE("a package's output is copied only if the kernel keeps it") {
  const bool keeps = GENERATE(true, false);
  at::Tensor kept;
  const void* returned = nullptr;
  const attention::Scope scope(
      attention::sdpa_kernel("keeping", [&](const at::Tensor& q, const auto&...) {
        const at::Tensor output = at::ones_like(q);
        kept = keeps ? output : at::Tensor();
        returned = output.data_ptr();
        return output.view_as(q);
      }));
  EntryCall call;
  call.cpu_flash(LogSumExpUse::unread);
  CHECK((call.result(0).data_ptr() != returned) == keeps);
}

TEST_CASE("a package's source says whether it reads the log-sum-exp") {
  const auto use_with = [](const std::string& line) {
    return attention::detail::log_sum_exp_use(
        "AtenTensorHandle buf2_handle;\n"
        "  AOTI_TORCH_ERROR_CODE_CHECK(attend(buf0, &var_0, &buf1_handle, &buf2_handle));\n"
        "  RAIIAtenTensorHandle buf1(buf1_handle);\n"
        "  RAIIAtenTensorHandle buf2(buf2_handle);\n" +
            line,
        "attend");
  };
  for (const char* line : {"", "buf2.reset();", "// buf2", "cpp_add(buf1, buf21, my_buf2);"}) {
    CHECK(use_with(line) == LogSumExpUse::unread);
  }
  for (const char* line : {"cpp_exp((const float*)(buf2.data_ptr()));", "add(&buf2);",
                           "output_handles[1] = buf2.release();"}) {
    CHECK(use_with(line) == LogSumExpUse::read);
  }
  CHECK(use_with("attend(buf0, &first, &second);") == LogSumExpUse::unknown);
  CHECK(attention::detail::log_sum_exp_use("", "attend") == LogSumExpUse::unknown);
}

}  // namespace
}  // namespace torchlap::package_tests
