#pragma once

#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// `expect`, with room for what any kernel loses by keeping scores and sums in fp32. The naive
/// error holds that too, but in a small case it can be far less by luck.
Expected expect_in_case(const Problem& problem, const Inputs& inputs);
/// The same for a few hundred queries of a dense problem, the last ones among them. The others need
/// only be finite.
Expected expect_sampled(const Problem& dense, const Inputs& inputs);
/// The worst element of what the last call wrote into `Problem::log_sum_exp`, if that is wrong.
/// `allowed_error` is a lossy kernel's, and `slack` multiplies what rounding explains.
std::optional<std::string> log_sum_exp_mismatch(const Problem& problem, const Inputs& inputs,
                                                EmptyRows empty_rows, double allowed_error,
                                                double slack);

/// What multiplies a tolerance where right kernels make one fp32 product of three in TF32.
double product_slack(at::Device device, at::ScalarType dtype);
/// The length of the longest head, with NaN as 0.
double longest_head(const at::Tensor& heads);
/// How far fp32's rounding may move a score.
double score_rounding(const Problem& problem, const Inputs& inputs);

}  // namespace torchlap::attention::detail
