#pragma once

#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// `expect`, with room for what any kernel loses by keeping scores and sums in fp32. The naive
/// error holds that too, but in a small case it can be far less by luck.
Expected expect_in_case(const Problem& problem, const Inputs& inputs);
/// The same for a few hundred queries of a dense problem, the last ones among them. The others need
/// only be finite.
Expected expect_sampled(const Problem& dense, const Inputs& inputs);
/// Shaped as `Problem::log_sum_exp`.
Expected expect_log_sum_exp(const Problem& problem, const Inputs& inputs);

/// The length of the longest head, with NaN as 0.
double longest_head(const at::Tensor& heads);
/// How far fp32's rounding may move a score.
double score_rounding(const Problem& problem, const Inputs& inputs);

}  // namespace torchlap::attention::detail
