#include "attention/conformance/claims.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/unicode.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention {
namespace detail {
namespace {

struct Claim {
  const char* name;
  bool Support::* held;
  /// Whether the case needs it.
  bool needed;
};

/// Every claim. Those that no line shows are left to the checks.
std::vector<Claim> claims_for(const CaseSpec& spec) {
  const auto [logits, values] = std::pair(spec.logits, spec.values);
  const bool masked = spec.mask != MaskPattern::none;
  const bool strided_mask = masked && spec.mask_view != SideView::contiguous;
  const bool strided_input = std::ranges::count(spec.views(), View::contiguous) < 3;
  const bool strided_index = std::max(spec.index_view, spec.feature_view) != SideView::contiguous;
  const bool strided_gradient = spec.gradient_view != SideView::contiguous;
  const bool dense = is_dense(spec.layout.value_or(Layout::bhsd));
  return {
      {"masks", &Support::masks, masked || (spec.has_lengths() && dense)},
      {"additive_masks", &Support::additive_masks, masked && spec.mask_type != MaskType::boolean},
      {"empty_rows", &Support::empty_rows, false},
      {"top_left", &Support::top_left, spec.causal == Causal::top_left},
      {"bottom_right", &Support::bottom_right, spec.causal == Causal::bottom_right},
      {"windows", &Support::windows, spec.window > 0 || spec.ahead},
      {"two_sided_windows", &Support::two_sided_windows, spec.ahead.has_value()},
      {"grouped_heads", &Support::grouped_heads, spec.group > 1},
      {"custom_scale", &Support::custom_scale, spec.scale.has_value()},
      {"odd_scales", &Support::odd_scales, spec.scale.value_or(1) <= 0},
      {"unequal_lengths", &Support::unequal_lengths, spec.q != spec.kv},
      {"value_dim", &Support::value_dim, spec.value_dim > 0 && spec.value_dim != spec.dim},
      {"strided", &Support::strided,
       strided_input || strided_mask || strided_index || strided_gradient},
      {"strided_heads", &Support::strided_heads,
       spec.has_view(View::stepped) || spec.has_view(View::columns)},
      {"strided_indices", &Support::strided_indices, strided_index},
      {"strided_gradients", &Support::strided_gradients, strided_gradient},
      {"bias_gradients", &Support::bias_gradients, false},
      {"feature_gradients", &Support::feature_gradients, false},
      {"freed_pages", &Support::freed_pages, spec.freed_pages},
      {"deterministic", &Support::deterministic, false},
      {"large_logits", &Support::large_logits, logits == Logits::large},
      {"huge_products", &Support::huge_products,
       logits == Logits::huge_products || logits == Logits::huge},
      {"huge_logits", &Support::huge_logits, logits == Logits::huge},
      {"logit_ramps", &Support::logit_ramps, logits == Logits::rising || logits == Logits::falling},
      {"diagonal_logits", &Support::diagonal_logits, logits == Logits::diagonal},
      {"huge_values", &Support::huge_values,
       values == Values::huge || values == Values::huge_queries || values == Values::huge_keys},
      {"tiny_values", &Support::tiny_values, values == Values::tiny},
      {"offset_values", &Support::offset_values, values == Values::offset},
      {"growing_values", &Support::growing_values, values == Values::growing},
      {"outliers", &Support::outliers, values == Values::outliers || logits == Logits::peaked},
      {"degenerate_values", &Support::degenerate_values,
       values == Values::zeros || values == Values::sparse || values == Values::constant},
      {"hidden_values", &Support::hidden_values, false},
      {"lowest_masks", &Support::lowest_masks, masked && spec.mask_type == MaskType::lowest},
      {"large_biases", &Support::large_biases, masked && spec.mask_type == MaskType::large_bias},
      {"sparse_masks", &Support::sparse_masks,
       spec.mask == MaskPattern::documents || spec.mask == MaskPattern::sparse},
      {"strided_masks", &Support::strided_masks, strided_mask},
      {"large_masks", &Support::large_masks, spec.mask_elements() > kMaxUsualMask},
      {"expanded", &Support::expanded,
       spec.has_view(View::expanded_heads) || spec.has_view(View::expanded_batch)},
      {"unaligned", &Support::unaligned,
       spec.has_view(View::unaligned) || (masked && spec.mask_view == SideView::unaligned)},
      {"small_heads", &Support::small_heads, spec.dim < kMinUsualHead},
      {"odd_pages", &Support::odd_pages,
       spec.layout == Layout::paged && !std::has_single_bit(static_cast<std::uint64_t>(spec.page))},
      {"long_sequences", &Support::long_sequences, std::max(spec.q, spec.kv) > kMaxUsualLength},
      {"large_batches", &Support::large_batches, spec.batch * spec.heads > kMaxUsualBatch},
      {"huge_batches", &Support::huge_batches, std::max(spec.batch, spec.heads) > 65'535},
      {"softcap", &Support::softcap, spec.softcap > 0},
      {"sinks", &Support::sinks, spec.sinks},
      {"log_sum_exp", &Support::log_sum_exp, spec.log_sum_exp}};
}

}  // namespace

std::vector<std::string> claims_of(const CaseSpec& spec) {
  std::vector<std::string> names;
  for (const Claim& claim : claims_for(spec)) {
    if (claim.needed) {
      names.emplace_back(claim.name);
    }
  }
  return names;
}

std::optional<std::string> unclaimed_feature(const CaseSpec& spec, const Support& support) {
  if (spec.dtype && std::ranges::count(support.dtypes, *spec.dtype) == 0) {
    return dtype_name(*spec.dtype);
  }
  for (const std::int64_t dim : {spec.dim, spec.value_dim}) {
    if (dim > 0 && !support.head_dims.empty() && std::ranges::count(support.head_dims, dim) == 0) {
      return "other head sizes";
    }
  }
  for (const Claim& claim : claims_for(spec)) {
    if (claim.needed && !(support.*claim.held)) {
      return claim.name;
    }
  }
  return std::nullopt;
}

}  // namespace detail

std::vector<std::string> claim_names() {
  std::vector<std::string> names;
  for (const detail::Claim& claim : detail::claims_for({})) {
    names.emplace_back(claim.name);
  }
  return names;
}

Support without(Support support, const std::string& name) {
  for (const detail::Claim& claim : detail::claims_for({})) {
    if (claim.name == name) {
      support.*claim.held = false;
      return support;
    }
  }
  throw InputError(printable(fmt::format("there is no claim '{}'", shorten(name, 40))));
}

}  // namespace torchlap::attention
