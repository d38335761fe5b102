#include "attention/cases/case_masks.hpp"

#include <ATen/ATen.h>

#include <limits>

#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

/// The share of the keys that a random mask hides.
constexpr double kHiddenShare = 0.4;
constexpr double kMaxDrawnMask = 1 << 28;
/// A prime, so that an offset which wraps at a power of two reads other values.
constexpr std::int64_t kMaskPeriod = 1'000'003;

double lowest_value(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return std::numeric_limits<at::Half>::lowest();
    case at::kBFloat16:
      return std::numeric_limits<at::BFloat16>::lowest();
    default:  // fp64 is judged as fp32
      return std::numeric_limits<float>::lowest();
  }
}

class MaskDraw {
 public:
  MaskDraw(const CaseSpec& spec, at::Generator generator)
      : spec_(spec),
        generator_(std::move(generator)),
        sizes_{spec.batch, spec.heads, spec.q, spec.kv} {
    for (std::size_t dim = 0; dim < 3; ++dim) {
      sizes_[dim] = spec.mask_shape[dim] == '1' ? 1 : sizes_[dim];
    }
  }

  at::Tensor repeating() const {
    const std::int64_t count = c10::multiply_integers(sizes_);
    return at::rand({kMaskPeriod}, generator_, at::kFloat)
        .gt(kHiddenShare)
        .repeat({count / kMaskPeriod + 1})
        .narrow(0, 0, count)
        .view(sizes_);
  }

  at::Tensor left_in() const {
    at::Tensor keys = pattern().expand(sizes_).contiguous();
    if (spec_.mask == MaskPattern::rows) {
      const at::Tensor draws = uniform(sizes_[2], 1);
      keys.masked_fill_(draws.lt(0.2).logical_or(draws.eq(draws.min())), false);
    }
    return keys;
  }

  /// fp32: what an additive mask holds for the keys that it leaves in.
  at::Tensor bias() const {
    if (spec_.mask_type != MaskType::bias && spec_.mask_type != MaskType::large_bias) {
      return at::zeros(sizes_, at::kFloat);
    }
    at::Tensor values = at::randn(sizes_, generator_, at::kFloat);
    if (spec_.mask_type == MaskType::large_bias) {
      // Past what `exp` takes, and past the -10000 that some models hide a key with.
      const at::Tensor offsets = at::tensor({-20000.0F, 100.0F, -100.0F});
      const at::Tensor rows = at::arange(values.numel() / spec_.kv).remainder(offsets.numel());
      values += offsets.index_select(0, rows).view({sizes_[0], sizes_[1], sizes_[2], 1});
    }
    return values;
  }

 private:
  at::Tensor uniform(std::int64_t queries, std::int64_t keys) const {
    return at::rand({sizes_[0], sizes_[1], queries, keys}, generator_, at::kFloat);
  }

  /// Each key with this chance, and at least one in each row.
  at::Tensor scattered(double hidden_share) const {
    const at::Tensor draws = uniform(sizes_[2], spec_.kv);
    return draws.gt(hidden_share).logical_or(draws.eq(draws.amax(3, true)));
  }

  at::Tensor documents(const at::Tensor& keys) const {
    const at::Tensor length = ((1 + uniform(1, 1)) * spec_.kv / 6).ceil();
    const at::Tensor own_keys =
        ((at::arange(sizes_[2]) + 1) * spec_.kv - 1).div(sizes_[2], "floor").unsqueeze(1);
    return keys.div(length, "floor").eq(own_keys.div(length, "floor"));
  }

  at::Tensor given() const {
    at::Tensor keys = valid_tokens(spec_.padding, spec_.batch, spec_.kv)
                          .narrow(0, 0, sizes_[0])
                          .view({-1, 1, 1, spec_.kv});
    if (spec_.mask_shape[2] == '1') {
      return keys;
    }
    const Problem reach{.q_length = spec_.q,
                        .kv_length = spec_.kv,
                        .causal = spec_.causal,
                        .window = spec_.window,
                        .ahead = spec_.ahead};
    return keys.logical_and(reach_mask(reach, at::kCPU));
  }

  at::Tensor pattern() const {
    // At least one key is hidden and one left in, where there are two.
    const at::Tensor hidden = (uniform(1, 1) * (spec_.kv - 1)).ceil();
    const at::Tensor keys = at::arange(spec_.kv, at::kFloat);
    switch (spec_.mask) {
      case MaskPattern::left:
        return keys.ge(hidden);
      case MaskPattern::right:
        return keys.lt(spec_.kv - hidden);
      case MaskPattern::middle: {
        const at::Tensor start = ((spec_.kv - hidden) / 2).ceil();
        return keys.lt(start).logical_or(keys.ge(start + hidden));
      }
      case MaskPattern::documents:
        return documents(keys);
      case MaskPattern::sparse:
        return scattered(1 - 1 / static_cast<double>(spec_.kv));
      case MaskPattern::given:
        return given();
      default:
        return scattered(kHiddenShare);
    }
  }

  const CaseSpec& spec_;
  at::Generator generator_;
  at::DimVector sizes_;
};

}  // namespace

bool has_repeating_mask(const CaseSpec& spec) {
  return spec.mask == MaskPattern::random && spec.mask_type == MaskType::boolean &&
         spec.mask_elements() > kMaxDrawnMask;
}

at::Tensor draw_mask(const CaseSpec& spec, const at::Generator& generator) {
  const MaskDraw draw(spec, generator);
  if (has_repeating_mask(spec)) {
    return draw.repeating();
  }
  at::Tensor left_in = draw.left_in();
  if (spec.mask_type == MaskType::boolean) {
    return left_in;
  }
  const double hidden = spec.mask_type == MaskType::lowest
                            ? lowest_value(spec.dtype.value())
                            : -std::numeric_limits<double>::infinity();
  return draw.bias().masked_fill_(left_in.logical_not(), hidden).to(spec.dtype.value());
}

at::Tensor valid_tokens(const PaddedRanges& padding, std::int64_t batch, std::int64_t length) {
  at::Tensor valid = at::ones({batch, length}, at::kBool);
  for (std::int64_t i = 0; i < std::ssize(padding); ++i) {
    for (const TokenRange& range : padding[i]) {
      valid[i].slice(0, range.first, range.last + 1).fill_(false);
    }
  }
  return valid;
}

}  // namespace torchlap::attention::detail
