// Known ways to get attention wrong, each as a change to the problem or its inputs.
#include <ATen/ATen.h>

#include "attention/masks.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {
namespace {

struct Mistake {
  const char* name;
  Problem problem;
  Inputs inputs;
};

class Mistakes {
 public:
  Mistakes(const Problem& problem, const Inputs& inputs) : right_{"", problem, inputs} {}

  /// A copy of the right call, to be changed before the next one is added.
  Mistake& add(const char* name) {
    Mistake& mistake = all.emplace_back(right_);
    mistake.name = name;
    return mistake;
  }

  std::vector<Mistake> all;

 private:
  Mistake right_;
};

void add_mask_mistakes(Mistakes& mistakes, const Problem& problem) {
  const at::Tensor& mask = problem.mask;
  const at::Tensor left_in = keys_left_in(mask).expand({-1, -1, -1, problem.kv_length});
  mistakes.add("without the mask").problem.mask = at::Tensor();
  if (problem.causal != Causal::none) {
    Problem& plain = mistakes.add("without the mask, which also held the causal limit").problem;
    plain.mask = at::Tensor();
    drop_reach(plain);
  }
  const at::Tensor positions = at::arange(problem.kv_length, mask.options().dtype(at::kLong));
  mistakes.add("over the first sum(mask) keys, as if all padding were on the right").problem.mask =
      positions.lt(left_in.sum(3, true));
  mistakes.add("with the mask inverted").problem.mask = left_in.logical_not();
  mistakes.add("with the first sequence's mask for the whole batch").problem.mask =
      mask.narrow(0, 0, 1);
  mistakes.add("with the first head's mask for every head").problem.mask = mask.narrow(1, 0, 1);
  mistakes.add("with the first query's mask for every query").problem.mask = mask.narrow(2, 0, 1);
  if (mask.scalar_type() == at::kBool) {
    mistakes.add("with a bool mask added as 0 and 1").problem.mask = mask.to(at::kFloat);
  } else {
    mistakes.add("with the additive mask read as a bool one").problem.mask = left_in;
    mistakes.add("with the mask added before the scale").problem.mask = mask * scale_of(problem);
  }
}

void add_causal_mistakes(Mistakes& mistakes, const Problem& problem) {
  if (problem.window > 0) {
    mistakes.add("without the window").problem.window = 0;
    mistakes.add("with a window that is one key too wide").problem.window += 1;
  }
  if (problem.ahead) {
    mistakes.add("without the window's right side").problem.ahead.reset();
  }
  drop_reach(mistakes.add(problem.ahead ? "over all keys" : "that is not causal").problem);
  if (problem.causal == Causal::top_left) {
    mistakes.add("aligned bottom-right, where top-left was asked for").problem.causal =
        Causal::bottom_right;
  } else {
    mistakes.add("aligned top-left, where bottom-right was asked for").problem.causal =
        Causal::top_left;
  }
}

void add_input_mistakes(Mistakes& mistakes, const Problem& problem, const Inputs& inputs) {
  if (problem.scale) {
    mistakes.add("with the default scale").problem.scale.reset();
  }
  mistakes.add("with no scale").problem.scale = 1;
  if (problem.kv_heads > 1 && problem.kv_heads < problem.heads) {
    Indices repeats(inputs.key.dim(), 1);
    repeats[problem.layout == Layout::bhsd ? 1 : repeats.size() - 2] =
        problem.heads / problem.kv_heads;
    Mistake& mistake = mistakes.add("where head h reads key head h % kv_heads, not h / group");
    mistake.problem.kv_heads = problem.heads;
    mistake.inputs = {inputs.query, inputs.key.repeat(repeats), inputs.value.repeat(repeats)};
  }
}

/// Only where the output would have the right shape all the same.
void add_layout_mistake(Mistakes& mistakes, const Problem& problem) {
  if (!is_dense(problem.layout) || problem.q_length == 0 || problem.q_length != problem.kv_length ||
      problem.heads != problem.kv_heads || problem.mask.defined() || problem.sinks.defined() ||
      problem.query_mask.defined()) {
    return;
  }
  Problem& swapped =
      mistakes.add("with heads and tokens swapped, as under a wrong layout=").problem;
  swapped.layout = problem.layout == Layout::bhsd ? Layout::bshd : Layout::bhsd;
  swapped.heads = swapped.kv_heads = problem.q_length;
  swapped.q_length = swapped.kv_length = problem.heads;
}

std::vector<Mistake> mistakes_of(const Problem& problem, const Inputs& inputs) {
  Mistakes mistakes(problem, inputs);
  if (problem.mask.defined()) {
    add_mask_mistakes(mistakes, problem);
  }
  if (problem.causal != Causal::none) {
    add_causal_mistakes(mistakes, problem);
  }
  if (problem.softcap > 0) {
    mistakes.add("without the softcap").problem.softcap = 0;
  }
  if (problem.sinks.defined()) {
    mistakes.add("without the sinks").problem.sinks = at::Tensor();
  }
  add_input_mistakes(mistakes, problem, inputs);
  add_layout_mistake(mistakes, problem);
  return std::move(mistakes.all);
}

}  // namespace

std::optional<std::string> nearer_mistake(const Problem& problem, const Inputs& inputs,
                                          const at::Tensor& output, const Expected& right) {
  constexpr double kTimesNearer = 4;
  const double error = relative_error(output, right);
  for (const Mistake& mistake : mistakes_of(problem, inputs)) {
    const Expected wrong{.exact = naive_attention(mistake.problem, mistake.inputs, at::kDouble),
                         .ignored = right.ignored};
    if (kTimesNearer * relative_error(output, wrong) < error && mismatch(wrong.exact, right)) {
      return std::string("matches attention ") + mistake.name;
    }
  }
  return std::nullopt;
}

std::optional<std::string> likely_cause(const Problem& problem, const Inputs& inputs,
                                        const at::Tensor& output) {
  if (!output.defined() ||
      output.sizes() != at::IntArrayRef(query_sizes(problem, value_dim_of(problem)))) {
    return std::nullopt;
  }
  const Expected right = expect(problem, inputs, EmptyRows::finite);
  for (const Mistake& mistake : mistakes_of(problem, inputs)) {
    Expected wrong = expect(mistake.problem, mistake.inputs, EmptyRows::zero);
    if (right.ignored.defined()) {
      wrong.ignored =
          wrong.ignored.defined() ? wrong.ignored.logical_or(right.ignored) : right.ignored;
    }
    // A match need not be close, only far closer than the right answer is.
    wrong.tolerance *= problem.dtype == at::kFloat ? 16 : 1;
    if (!mismatch(output, wrong) && mismatch(right.exact, wrong)) {
      return std::string("matches attention ") + mistake.name;
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::attention::detail
