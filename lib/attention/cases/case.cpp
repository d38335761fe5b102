#include "attention/cases/case.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tensors/dtypes.hpp"

namespace torchlap::attention::detail {
namespace {

template <class Value>
std::string field_if(bool matters, const char* name, const Value& value) {
  return matters ? fmt::format(" {}={}", name, value) : "";
}

template <class Names, class Choice>
const char* name_in(const Names& names, Choice choice) {
  return names.at(static_cast<std::size_t>(choice));
}

std::string_view dtype_field(at::ScalarType dtype) {
  const auto* type = torchlap::detail::find_element_type(dtype);
  return type != nullptr && !type->name.empty() ? type->name : c10::toString(dtype);
}

std::string causal_field(const CaseSpec& spec) {
  return field_if(spec.causal != Causal::none, "causal", name_in(kCausalNames, spec.causal));
}

std::string length_fields(const CaseSpec& spec) {
  return field_if(!spec.lengths.empty(), "lengths",
                  fmt::format("{}", fmt::join(spec.lengths, ":"))) +
         field_if(!spec.q_lengths.empty(), "q_lengths",
                  fmt::format("{}", fmt::join(spec.q_lengths, ":")));
}

std::string feature_fields(const CaseSpec& spec) {
  const bool masked = spec.mask != MaskPattern::none;
  return field_if(spec.window > 0, "window", spec.window) +
         field_if(spec.scale > 0, "scale", spec.scale) +
         field_if(masked, "mask", name_in(kMaskPatternNames, spec.mask)) +
         field_if(masked, "mask_type", name_in(kMaskTypeNames, spec.mask_type)) +
         field_if(masked, "mask_shape", spec.mask_shape) +
         field_if(spec.view != View::contiguous, "view", name_in(kViewNames, spec.view)) +
         field_if(spec.large_logits, "logits", "large");
}

}  // namespace

std::int64_t CaseSpec::keys_of(std::size_t sequence) const {
  return lengths.empty() ? kv : lengths[sequence];
}

std::int64_t CaseSpec::queries_of(std::size_t sequence) const {
  if (!q_lengths.empty()) {
    return q_lengths[sequence];
  }
  return q == kv ? keys_of(sequence) : q;
}

void CaseSpec::drop_implied_lengths() {
  // A layout that would draw them needs them said.
  if (layout && !is_dense(*layout)) {
    return;
  }
  if (std::ranges::all_of(lengths, [&](std::int64_t length) { return length == kv; })) {
    lengths.clear();
  }
  Indices given = std::exchange(q_lengths, {});
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i] != queries_of(i)) {
      q_lengths = std::move(given);
      return;
    }
  }
}

bool CaseSpec::is_plain() const {
  return !layout && value_dim == 0 && seed == 0 && feature_fields(*this).empty();
}

std::string workload_name(const CaseSpec& spec) {
  return fmt::format("attention batch={} heads={}", spec.batch, spec.heads) +
         field_if(spec.group > 1, "kv_heads", spec.heads / spec.group) +
         fmt::format(" q={} kv={} dim={}", spec.q, spec.kv, spec.dim) +
         field_if(spec.value_dim > 0, "value_dim", spec.value_dim) + causal_field(spec) +
         field_if(spec.dtype.has_value(), "dtype", dtype_field(spec.dtype.value_or(at::kFloat))) +
         length_fields(spec) + field_if(spec.page > 0, "page", spec.page) +
         field_if(spec.layout.has_value(), "layout",
                  name_in(kLayoutNames, spec.layout.value_or(Layout::bhsd))) +
         feature_fields(spec) + field_if(spec.seed != 0, "seed", spec.seed);
}

std::string to_line(const CaseSpec& spec) {
  return fmt::format("layout={} dtype={} batch={} heads={} q={} kv={} dim={}",
                     name_in(kLayoutNames, spec.layout.value()), dtype_field(spec.dtype.value()),
                     spec.batch, spec.heads, spec.q, spec.kv, spec.dim) +
         field_if(spec.group > 1, "group", spec.group) +
         field_if(spec.value_dim > 0, "value_dim", spec.value_dim) + causal_field(spec) +
         feature_fields(spec) + length_fields(spec) +
         field_if(spec.layout == Layout::paged, "page", spec.page) +
         fmt::format(" seed={}", spec.seed);
}

}  // namespace torchlap::attention::detail
