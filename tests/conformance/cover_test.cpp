#include <set>

#include "conformance/faulty.hpp"

namespace faulty {
namespace {

namespace inside = torchlap::attention::detail;

TEST_CASE("every two levels meet, and every three kinds that choose a path") {
  const Layout layout = GENERATE(Layout::bhsd, Layout::paged);
  const Features features{true, true, true, true, true};
  const inside::Table table = inside::usual_factors(layout, {}, features);
  // Counted here from the rows, apart from the generator's own books.
  std::map<std::vector<std::size_t>, std::set<std::vector<int>>> met;
  for (const auto& [spec, row] : inside::suite_of(layout, {.seed = GENERATE(0U, 7U)}, features)) {
    const auto kind = [&](std::size_t f) {
      return table[f].chooses_path && row[f] >= 0 ? table[f].levels[row[f]].kind : -1;
    };
    for (std::size_t a = 0; a < row.size(); ++a) {
      for (std::size_t b = 0; row[a] >= 0 && b < a; ++b) {
        if (row[b] >= 0) {
          met[{b, a}].insert({row[b], row[a]});
        }
        for (std::size_t c = 0; kind(a) >= 0 && kind(b) >= 0 && c < b; ++c) {
          if (kind(c) >= 0) {
            met[{c, b, a}].insert({kind(c), kind(b), kind(a)});
          }
        }
      }
    }
  }
  const auto paths =
      static_cast<std::size_t>(std::ranges::count(table, true, &inside::Factor::chooses_path));
  CHECK(met.size() ==
        table.size() * (table.size() - 1) / 2 + paths * (paths - 1) * (paths - 2) / 6);
  for (const auto& [factors, choices] : met) {
    std::size_t all = 1;
    for (const std::size_t f : factors) {
      const bool is_needed =
          std::ranges::any_of(factors, [&](std::size_t other) { return table[other].needs == f; });
      const std::size_t count =
          factors.size() == 2 ? table[f].levels.size() : table[f].levels.back().kind + 1;
      all *= count - (is_needed ? 1 : 0);
    }
    INFO(table[factors.front()].name << " to " << table[factors.back()].name);
    CHECK(choices.size() == all);
  }
}

const Support kFew{.dtypes = {at::kFloat},
                   .head_dims = {32},
                   .masks = false,
                   .strided = false,
                   .long_sequences = false,
                   .large_batches = false};

TEST_CASE("coverage counts only the cases that passed, and a budget draws more") {
  const Conformance whole = check_conformance(*find_kernel("math"), {.support = kFew});
  CHECK(whole.coverage.pairs_met > whole.coverage.pairs * 99 / 100);
  CHECK(whole.coverage.triples_met == whole.coverage.triples);
  std::set<std::string> lines;
  struct Enough {};
  const Kernel declines = misreading([](Problem& p) {
    if (p.q_length != 2) {
      throw torchlap::Unsupported("no");
    }
  });
  ConformanceOptions options{.support = kFew,
                             .before_case = [&](const std::string& line) { lines.insert(line); }};
  const Conformance part = check_conformance(declines, options);
  CHECK(part.coverage.pairs_met > 0);
  CHECK(part.coverage.pairs_met < part.coverage.pairs);
  options.budget = std::chrono::hours(1);
  options.before_case = [&, first = lines.size()](const std::string& line) {
    lines.insert(line);
    if (lines.size() > 2 * first) {
      throw Enough();
    }
  };
  CHECK_THROWS_AS(check_conformance(declines, options), Enough);
}

TEST_CASE("coverage leaves out the pairs in which a value has no effect") {
  const auto pairs_of = [](const std::string& first, const std::string& second) {
    inside::Table table = inside::usual_factors(Layout::bhsd, {.gradients = true}, {});
    std::erase_if(table, [&](const auto& one) { return one.name != first && one.name != second; });
    Coverage counts;
    inside::Meetings(table).count_into(counts);
    return counts.pairs;
  };
  // Of the 18 kinds of input, two are scales, and four get a gradient check.
  CHECK(pairs_of("dtype", "inputs") == 3L * 18);
  CHECK(pairs_of("scale", "inputs") == 4L * 16);
  CHECK(pairs_of("gradient_view", "inputs") == 5L * 4);
}

TEST_CASE("an expanded gradient reaches the kernel as one, also beside a float mask") {
  const std::string mask =
      GENERATE("", " mask=left mask_type=additive", " mask=rows mask_type=lowest mask_shape=11qk");
  std::set<std::int64_t> strides;
  const Kernel kernel = misbehaving([&](const Call& c) {
    const Tensor output = output_of(c, scores_of(c));
    if (output.requires_grad()) {
      output.register_hook([&](const Tensor& gradient) { strides.insert(gradient.stride(-1)); });
    }
    return output;
  });
  check_conformance(kernel,
                    {.gradients = true, .cases = {"q=9 kv=9 gradient_view=expanded" + mask}});
  CHECK(strides == std::set<std::int64_t>{0});
}

TEST_CASE("a fault that needs an earlier call of its sizes is rerun after one") {
  const auto keeps_scales = [] {
    using Sizes = std::array<std::int64_t, 4>;
    return misreading([kept = std::make_shared<std::map<Sizes, double>>()](Problem& p) {
      p.scale = kept->try_emplace({p.heads, p.q_length, p.kv_length, p.head_dim}, scale_of(p))
                    .first->second;
    });
  };
  const Conformance found = check_conformance(keeps_scales(), {.support = kFew, .max_failures = 1});
  REQUIRE(found.failures.size() == 1);
  CHECK(check_conformance(keeps_scales(), {.cases = {found.failures[0].found}}).ok());
  CHECK_FALSE(check_conformance(keeps_scales(), {.cases = {found.failures[0].shrunk}}).ok());
}

TEST_CASE("a case runs the value that it names") {
  CHECK(make_case("scale=0").problem.scale == 0);
  const Case apart =
      make_case("heads=2 q=3 kv=5 view=transposed key_view=contiguous value_view=stepped");
  CHECK(apart.query.transpose(1, 2).is_contiguous());
  CHECK(apart.key.is_contiguous());
  CHECK(apart.value.stride(3) == 2);
  const Case both_sides = make_case("q=9 kv=9 causal=top_left window=3 ahead=1");
  const Tensor band = at::ones({9, 9}, at::kBool).tril(1).triu(-2);
  CHECK_THAT(
      at::scaled_dot_product_attention(both_sides.query, both_sides.key, both_sides.value, band),
      torchlap::CloseTo(both_sides));
}

}  // namespace
}  // namespace faulty
