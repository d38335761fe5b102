#include <torch/csrc/jit/api/compilation_unit.h>

#include <thread>

#include "attention/choice.hpp"
#include "calls/audit.hpp"
#include "support/catch.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace {

using namespace torchlap::attention;
namespace inside = torchlap::attention::detail;
using at::Tensor;
using torchlap::CloseTo;

/// Calls the hooked function itself, and doubles the result so that its use shows.
Kernel doubling() {
  return sdpa_kernel("doubling", [](const auto&... arguments) {
    return 2 * at::scaled_dot_product_attention(arguments...);
  });
}

Tensor self_attention(const Tensor& x) { return at::scaled_dot_product_attention(x, x, x); }

/// Runs `model` as a study's check does.
struct Audited {
  Audited(const Kernel& kernel, const std::function<void()>& model)
      : choice(inside::choose(kernel)), audit(*choice) {
    const Scope scope(choice);
    model();
  }
  std::string fault() const { return audit.fault().value_or(""); }
  Selection choice;
  torchlap::detail::Audit audit;
};

}  // namespace

TEST_CASE("a scope takes over unmodified calls, until it ends") {
  const Tensor x = at::randn({2, 2, 5, 8}).requires_grad_(GENERATE(false, true));
  const Tensor usual = self_attention(x);
  torch::jit::CompilationUnit script(
      "def attend(x):\n  return torch.scaled_dot_product_attention(x, x, x)\n");
  {
    const Scope scope(doubling());
    CHECK_THAT(self_attention(x), CloseTo(2 * usual));
    for (int run = 0; run < 3; ++run) {
      CHECK_THAT(script.run_method("attend", x).toTensor(), CloseTo(2 * usual));
    }
    const c10::InferenceMode inference;
    CHECK_THAT(self_attention(x.clone()), CloseTo(2 * usual));
    CHECK(current_selection()->calls == 5);
  }
  CHECK(self_attention(x).equal(usual));
}

TEST_CASE("gradients flow through the hook") {
  const Tensor x = at::randn({2, 2, 5, 8}).requires_grad_();
  self_attention(x).sum().backward();
  const Tensor usual = x.grad().clone();
  const Scope scope(*find_kernel(GENERATE("native", "math", "flash", "flash_varlen")));
  self_attention(x).sum().backward();
  CHECK_THAT(x.grad(), CloseTo(2 * usual, 1e-4));
}

TEST_CASE("another thread is unaffected, unless it is handed the choice") {
  const Tensor x = at::randn({1, 2, 5, 8});
  const Tensor usual = self_attention(x);
  const Scope scope(doubling());
  int unusual = 0;
  Tensor handed;
  std::thread other([&, selection = current_selection()] {
    for (int call = 0; call < 200; ++call) {
      unusual += self_attention(x).equal(usual) ? 0 : 1;
    }
    const Scope adopted(selection);
    handed = self_attention(x);
  });
  for (int call = 0; call < 200; ++call) {
    self_attention(x);
  }
  other.join();
  CHECK(unusual == 0);
  CHECK_THAT(handed, CloseTo(2 * usual));
  CHECK(current_selection()->calls == 201);
}

TEST_CASE("the hook takes any rank, and broadcasts as libtorch does") {
  using Sizes = std::vector<std::int64_t>;
  const auto [queries, keys, mask_sizes] =
      GENERATE(table<Sizes, Sizes, Sizes>({{{5, 8}, {7, 8}, {5, 7}},
                                           {{3, 5, 8}, {3, 7, 8}, {3, 1, 7}},
                                           {{2, 3, 5, 8}, {1, 1, 7, 8}, {5, 7}},
                                           {{2, 1, 5, 8}, {3, 7, 8}, {1, 7}},
                                           {{2, 3, 2, 5, 8}, {2, 3, 2, 7, 8}, {3, 1, 1, 7}}}));
  const Tensor q = at::randn(queries);
  const Tensor k = at::randn(keys);
  const Tensor mask = at::rand(mask_sizes).gt(0.3);
  const Tensor usual = at::scaled_dot_product_attention(q, k, k, mask);
  const Scope scope(*find_kernel(GENERATE("native", "flash")));
  CHECK_THAT(at::scaled_dot_product_attention(q, k, k, mask), CloseTo(usual, 1e-5));
  CHECK(current_selection()->calls == 1);
}

TEST_CASE("dropout passes through on native, and is declined elsewhere") {
  const Tensor x = at::randn({1, 2, 16, 8});
  const auto with_dropout = [&] { return at::scaled_dot_product_attention(x, x, x, {}, 0.5); };
  const Scope native(*find_kernel("native"));
  CHECK_FALSE(with_dropout().allclose(self_attention(x)));
  const Scope flash(*find_kernel("flash"));
  CHECK_THROWS_AS(with_dropout(), torchlap::Unsupported);
  const auto failure = current_selection()->take_failure().value();
  CHECK(failure.declined);
  CHECK_THAT(failure.reason, ContainsSubstring("dropout"));
}

TEST_CASE("a kernel reads the backend's parameters, and the backend knows") {
  const torchlap::Params backend{{"tile", 64}, {"tyle", 1}};
  int tile = 0;
  const Scope scope(Kernel{"reader", [&](const Problem& problem) -> Attend {
                             tile = problem.params.get<int>("tile");
                             throw torchlap::Unsupported("not today");
                           }});
  current_selection()->params = backend;
  CHECK_THROWS_AS(plan({.q_length = 1, .kv_length = 1, .head_dim = 8, .params = {{"own", 1}}}),
                  torchlap::Unsupported);
  CHECK(tile == 64);
  CHECK(backend.unread() == std::vector<std::string>{"tyle"});
  CHECK(current_selection()->take_failure().value().reason == "not today");
}

TEST_CASE("the audit passes right kernels on a mask as transformers writes it") {
  const Tensor x = 4 * at::randn({2, 2, 12, 16});
  Tensor visible = at::ones({2, 1, 12, 12}, at::kBool).tril();
  visible[1].narrow(2, 0, 5).fill_(false);
  const Tensor mask = at::zeros(visible.sizes())
                          .masked_fill(visible.logical_not(), std::numeric_limits<float>::lowest());
  const std::string name = GENERATE("native", "math", "flash", "flash_varlen");
  const Audited audited(*find_kernel(name),
                        [&] { at::scaled_dot_product_attention(x, x, x, mask); });
  CHECK(audited.fault().empty());
  CHECK(audited.audit.chosen_kernels() == (name == "native" ? "flash" : ""));
}

TEST_CASE("the audit catches one unmasked key among a thousand in bf16") {
  const Tensor q = at::zeros({1, 1, 4, 16}, at::kBFloat16);
  const Tensor kv = (at::randn({1, 1, 1000, 16}) + 4).to(at::kBFloat16);
  const Kernel careless = sdpa_kernel(
      "careless", [](const Tensor& a, const Tensor& b, const Tensor& c, const auto&...) {
        return at::scaled_dot_product_attention(a, b, c);
      });
  const auto model = [&] {
    at::scaled_dot_product_attention(q, kv, kv, at::arange(1000).ne(500).unsqueeze(0));
  };
  CHECK_THAT(Audited(careless, model).fault(),
             ContainsSubstring("matches attention without the mask"));
  CHECK(Audited(*find_kernel("flash"), model).fault().empty());
}

TEST_CASE("the audit notices changed inputs") {
  const Kernel scribbler = sdpa_kernel(
      "scribbler", [](const Tensor& q, const Tensor& k, const Tensor& v, const auto&...) {
        return at::scaled_dot_product_attention(q.mul_(0.25), k, v, {}, 0, false, 1.0);
      });
  CHECK_THAT(Audited(scribbler, [] { self_attention(at::randn({1, 1, 4, 16})); }).fault(),
             ContainsSubstring("changed its inputs"));
}

TEST_CASE("past its budget, the audit still checks a new shape") {
  const Kernel bad_at_five = sdpa_kernel("bad at five", [](const Tensor& q, const auto&... rest) {
    return at::scaled_dot_product_attention(q, rest...) + (q.size(2) == 5 ? 1 : 0);
  });
  const Audited audited(bad_at_five, [] {
    for (int call = 0; call < 1500; ++call) {
      self_attention(at::randn({1, 1, 4, 8}));
    }
    self_attention(at::randn({1, 1, 5, 8}));
  });
  CHECK_THAT(audited.fault(), ContainsSubstring("attention call 1501"));
}
