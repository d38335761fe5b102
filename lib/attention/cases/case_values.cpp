#include "attention/cases/case_values.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace torchlap::attention::detail {
namespace {

/// Twice what `exp` can take in fp32.
constexpr double kLargeLogit = 180;
/// Past 65504, which is fp16's largest value.
constexpr double kHugeScore = 80'000;
constexpr double kMaxHalfInput = 60'000;

/// Changes normal noise in place. The last channel of the queries and keys steers the scores.
class ValueDraw {
 public:
  ValueDraw(const Problem& problem, const Inputs& noise, at::Generator generator)
      : problem_(problem),
        scale_(scale_of(problem) == 0 ? 1 : std::abs(scale_of(problem))),
        query_(noise.query),
        key_(noise.key),
        value_(noise.value),
        generator_(std::move(generator)) {}

  void shape_logits(Logits logits) const {
    switch (logits) {
      case Logits::normal:
        return;
      case Logits::large:
        return make_large();
      case Logits::huge_products:
        return make_levels(kHugeScore);
      case Logits::huge:
        return make_levels(kHugeScore / std::min(scale_, 1.0));
      case Logits::peaked:
        key_.mul_(1 + 9 * some(tokens_of(key_), 0.02));
        return;
      case Logits::rising:
        return make_ramp(key_positions() - 1);
      case Logits::falling:
        return make_ramp(-key_positions());
      case Logits::diagonal:
        return make_diagonal();
    }
  }

  void shape_values(Values values) const {
    const bool half = problem_.dtype == at::kHalf;
    const double lopsided = half ? 0x1p7 : 0x1p17;
    switch (values) {
      case Values::normal:
        return;
      case Values::huge:
        return multiply(1, 1, half ? 0x1p14 : 0x1p20);
      case Values::huge_queries:
        return multiply(lopsided, 1 / lopsided, 1);
      case Values::huge_keys:
        return multiply(1 / lopsided, lopsided, 1);
      case Values::tiny:
        return multiply(1, 1, half ? 0x1p-8 : 0x1p-30);
      case Values::offset:
        return make_offset();
      case Values::outliers:
        return make_outliers();
      case Values::zeros:
        return multiply(0, 0, 0);
      case Values::sparse:
        return make_sparse();
      case Values::constant:
        query_.fill_(0.5);
        key_.fill_(-0.75);
        value_.fill_(1.5);
        return;
      case Values::growing:
        value_.mul_((key_positions() * problem_.kv_length + 1).sqrt().unsqueeze(-1));
        return;
    }
  }

 private:
  static at::DimVector tokens_of(const at::Tensor& input) {
    at::DimVector sizes(input.sizes());
    sizes.back() = 1;
    return sizes;
  }

  at::Tensor uniform(at::IntArrayRef sizes) const {
    return at::rand(sizes, generator_, at::kFloat);
  }

  /// Bool: about this share of the elements, and at least one.
  at::Tensor some(at::IntArrayRef sizes, double share) const {
    const at::Tensor draws = uniform(sizes);
    return draws.lt(share).logical_or(draws.eq(draws.min()));
  }

  void multiply(double query, double key, double value) const {
    query_.mul_(query);
    key_.mul_(key);
    value_.mul_(value);
  }

  /// From 0 to 1 along each sequence, broadcast to the keys without their last dimension.
  at::Tensor key_positions() const {
    if (is_dense(problem_.layout)) {
      const at::Tensor along = at::linspace(0, 1, problem_.kv_length, at::kFloat);
      return problem_.layout == Layout::bhsd ? along : along.unsqueeze(1);
    }
    std::vector<at::Tensor> parts;
    parts.reserve(problem_.batch);
    for (std::int64_t i = 0; i < problem_.batch; ++i) {
      parts.push_back(at::linspace(0, 1, length_at(problem_.kv_offsets, i), at::kFloat));
    }
    const at::Tensor positions = at::zeros(key_.sizes().slice(0, key_.dim() - 2), at::kFloat);
    positions.view(-1).index_copy_(0, upload(key_slots(problem_), at::kCPU), at::cat(parts));
    return positions.unsqueeze(-1);
  }

  /// One large term in every score, of either sign by query. The weights stay spread over the keys,
  /// so the naive error is an average and not the luck of one near tie.
  void make_large() const {
    const double size = std::sqrt(kLargeLogit / scale_);
    query_.select(-1, -1).sign_().mul_(size);
    key_.select(-1, -1).fill_(size);
  }

  /// Three kinds of key, whose products with a query are 1, 1.25 and 1.5 times `product`, of either
  /// sign. Keys of one kind tie exactly, so that rounding a score cannot change the answer.
  void make_levels(double product) const {
    const double size = std::sqrt(product);
    query_.select(-1, -1).sign_().mul_(size);
    const at::Tensor column = key_.zero_().select(-1, -1);
    column.copy_((1 + (3 * uniform(column.sizes())).floor() / 4) * size);
  }

  /// Adds `ramp`, times 4 to 256 by query, to the scores. So a running maximum moves at every rate.
  void make_ramp(const at::Tensor& ramp) const {
    constexpr double kKeySize = 32;
    const at::Tensor rates = query_.select(-1, -1);
    rates.copy_((2 + 6 * uniform(rates.sizes())).exp2() / (kKeySize * scale_));
    key_.select(-1, -1).copy_(ramp * kKeySize);
  }

  /// A score near 8 for the last key that a causal query sees, and for the first that it must not.
  void make_diagonal() const {
    if (query_.sizes() == key_.sizes() && problem_.layout != Layout::paged) {
      const at::Tensor next = key_.roll(-1, problem_.layout == Layout::bhsd ? -2 : -3);
      query_.copy_((key_ + next) * (8 / (scale_ * static_cast<double>(problem_.head_dim))));
    }
  }

  /// Every weight is near its maximum before the division, so sums grow with the keys' count.
  void make_offset() const {
    query_.mul_(0x1p-7);
    key_.add_(4);
    value_.add_(32);
  }

  void make_outliers() const {
    constexpr double kChannel = 32;
    query_.select(-1, 0).mul_(kChannel);
    key_.select(-1, 0).div_(kChannel);
    query_.select(-1, -1).div_(kChannel);
    key_.select(-1, -1).mul_(kChannel);
    value_.mul_(1 + 99 * some(value_.sizes(), 0.005));
  }

  void make_sparse() const {
    for (const at::Tensor& input : {query_, key_, value_}) {
      input.masked_fill_(some(tokens_of(input), 0.25), 0);
      input.masked_fill_(some({input.size(-1)}, 0.25), 0);
    }
  }

  const Problem& problem_;
  double scale_;
  at::Tensor query_;
  at::Tensor key_;
  at::Tensor value_;
  at::Generator generator_;
};

}  // namespace

Inputs draw_values(const CaseSpec& spec, const Problem& problem, const Inputs& like,
                   const at::Generator& generator) {
  const auto noise = [&](const at::Tensor& input) {
    return at::randn(input.sizes(), generator, at::kFloat);
  };
  Inputs drawn{noise(like.query), noise(like.key), noise(like.value)};
  const ValueDraw draw(problem, drawn, generator);
  draw.shape_logits(spec.logits);
  draw.shape_values(spec.values);
  if (problem.dtype == at::kHalf && !spec.has_normal_inputs()) {
    for (const at::Tensor& input : {drawn.query, drawn.key, drawn.value}) {
      input.clamp_(-kMaxHalfInput, kMaxHalfInput);
    }
  }
  return drawn;
}

}  // namespace torchlap::attention::detail
