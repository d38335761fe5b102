#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <thread>

#include "core/files.hpp"
#include "support/catch.hpp"
#include "torchlap/results/golden.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap {
namespace {

at::Tensor drawn_values(at::IntArrayRef sizes, std::uint64_t seed = 0) {
  return at::randn(sizes, at::detail::createCPUGenerator(seed));
}

Results results_of(const std::function<Outputs()>& model) {
  return Study("model", {.rounds = 1, .console = false})
      .pipeline([&](const Workload&) { return model(); })
      .run();
}

/// The golden gate's failures on outputs, for a model that returned `before` and returns `after`.
std::vector<std::string> output_failures(const Outputs& before, const Outputs& after,
                                         const std::string& device_name = "") {
  const detail::TemporaryFolder folder;
  const GoldenOptions options{.device_key = "pool", .no_time = true};
  update_golden(results_of([&] { return before; }), folder.path() / "golden.json", options);
  Results later = results_of([&] { return after; });
  if (!device_name.empty()) {
    later.environment.set("device_name", device_name);
  }
  return check_golden(later, folder.path() / "golden.json", options).failures();
}

TEST_CASE("a golden holds the outputs to what rounding explains") {
  const at::Tensor x = drawn_values({40, 100});
  const at::Tensor noise = drawn_values({40, 100}, 1);
  const auto passes = [&](const at::Tensor& before, const at::Tensor& after,
                          const char* name = "y") {
    return output_failures({{name, before}}, {{name, after}}).empty();
  };
  CHECK(passes(x, x + 1e-5 * noise));
  CHECK_FALSE(passes(x, x + 0.002 * noise));
  CHECK_FALSE(passes(x, x * 1.002));
  CHECK_FALSE(passes(x, x.roll(1)));
  CHECK_FALSE(passes(x, x.view({100, 40})));
  CHECK_FALSE(passes(x, x.to(at::kBFloat16)));
  CHECK_FALSE(passes(at::zeros(3), at::ones(3)));
  CHECK(passes(x.to(at::kBFloat16), (x + 0.03 * noise).to(at::kBFloat16)));
  CHECK_FALSE(passes(x.to(at::kBFloat16), (x + 0.3 * noise).to(at::kBFloat16)));

  SECTION("neither a mask nor the offset of logits hides a change") {
    const double mask = GENERATE(-1e4, -1e9, -3e38, -INFINITY);
    const auto masked = [&](const at::Tensor& values, std::int64_t column = 0) {
      return values.index_fill(1, at::tensor({column}), mask);
    };
    CHECK(passes(masked(x), masked(x + 1e-5 * noise)));
    CHECK_FALSE(passes(masked(x), masked(x + 0.01 * noise)));
    CHECK_FALSE(passes(masked(x), masked(x, 1)));
    CHECK_FALSE(passes(x - 100, x - 100 + 0.01 * noise, "logits"));
  }
  SECTION("pixels may round to the next byte, and tokens must be equal") {
    const auto pixels = [](const at::Tensor& values) { return (128 + 30 * values).to(at::kByte); };
    CHECK(passes(pixels(x), pixels(x + 1e-3 * noise), "images"));
    CHECK_FALSE(passes(pixels(x), pixels(x + 0.2 * noise), "images"));
    CHECK(passes(at::arange(9), at::arange(9)));
    CHECK_FALSE(passes(at::arange(9), at::arange(9).clamp_max(7)));
  }
}

TEST_CASE("tokens from half precision are judged only on the machine that picked them") {
  const detail::TemporaryFolder folder;
  const auto tokens = [](std::int64_t last) {
    return results_of([=] {
      const at::Tensor hidden = at::ones(64, at::kBFloat16) * 2;
      return Outputs{{"tokens", at::full({1}, last)}};
    });
  };
  const GoldenOptions options{.device_key = "pool", .no_time = true};
  update_golden(tokens(1), folder.path() / "golden.json", options);
  Results flipped = tokens(2);
  CHECK_FALSE(check_golden(flipped, folder.path() / "golden.json", options).passed());
  flipped.environment.set("device_name", "another CPU");
  const GoldenReport report = check_golden(flipped, folder.path() / "golden.json", options);
  CHECK(report.passed());
  CHECK_THAT(report.notes.front(), ContainsSubstring("cannot be judged"));
  CHECK_FALSE(
      output_failures({{"t", at::arange(2)}}, {{"t", at::arange(1, 3)}}, "another").empty());
}

TEST_CASE("an output that is nothing but rounding may change, and a small one may not") {
  const auto with = [](double size, std::uint64_t seed) {
    return Outputs{{"loss", at::ones(1)}, {"bias", size * drawn_values({8}, seed)}};
  };
  CHECK(output_failures(with(1e-9, 0), with(1e-9, 1)).empty());
  CHECK_FALSE(output_failures(with(1e-5, 0), with(1e-5, 1)).empty());
}

TEST_CASE("a backend's own configurations may return different dtypes") {
  const Results results =
      Study("model", {.rounds = 1, .console = false})
          .pipeline([](const Workload& workload) {
            if (!workload.params.get("half", false)) {
              std::this_thread::sleep_for(std::chrono::milliseconds(20));
            }
            return at::ones(2, workload.params.get("half", false) ? at::kBFloat16 : at::kFloat);
          })
          .backends({"half=off|on"})
          .run();
  CHECK(results.cells.at(0).outputs.at("output").type == "BFloat16[2]");
}

TEST_CASE("outputs that vary have no fingerprint, and draws from the default generator have one") {
  int calls = 0;
  const auto counting = [&] { return Outputs{{"y", at::full({2}, 1.0 + ++calls)}}; };
  CHECK(results_of(counting).cells.at(0).outputs.empty());
  const auto drawing = [] { return Outputs{{"y", at::randn({50})}}; };
  const auto first = results_of(drawing).cells.at(0).outputs;
  CHECK(first.size() == 1);
  CHECK(results_of(drawing).cells.at(0).outputs.at("y").sketch == first.at("y").sketch);
}

}  // namespace
}  // namespace torchlap
