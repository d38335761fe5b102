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

std::string padding_field(const char* name, const PaddedRanges& padding) {
  std::vector<std::string> sequences;
  for (const std::vector<TokenRange>& ranges : padding) {
    std::string& text = sequences.emplace_back(ranges.empty() ? "none" : "");
    for (const TokenRange& range : ranges) {
      text += fmt::format("{}{}-{}", text.empty() ? "" : "/", range.first, range.last);
    }
  }
  return field_if(!padding.empty(), name, fmt::format("{}", fmt::join(sequences, ":")));
}

std::string side_view_field(const char* name, SideView view) {
  return field_if(view != SideView::contiguous, name, name_in(kSideViewNames, view));
}

std::string view_fields(const CaseSpec& spec) {
  const auto [query, key, value] = spec.views();
  return field_if(query != View::contiguous, "view", name_in(kViewNames, query)) +
         field_if(key != query, "key_view", name_in(kViewNames, key)) +
         field_if(value != key, "value_view", name_in(kViewNames, value)) +
         side_view_field("index_view", spec.index_view) +
         side_view_field("feature_view", spec.feature_view) +
         side_view_field("gradient_view", spec.gradient_view) +
         field_if(spec.freed_pages, "freed_pages", 1);
}

std::string mask_fields(const CaseSpec& spec) {
  if (spec.mask == MaskPattern::none) {
    return "";
  }
  return fmt::format(" mask={} mask_type={} mask_shape={}", name_in(kMaskPatternNames, spec.mask),
                     name_in(kMaskTypeNames, spec.mask_type), spec.mask_shape) +
         side_view_field("mask_view", spec.mask_view) + padding_field("padding", spec.padding) +
         padding_field("q_padding", spec.q_padding);
}

std::string feature_fields(const CaseSpec& spec) {
  return field_if(spec.window > 0, "window", spec.window) +
         field_if(spec.ahead.has_value(), "ahead", spec.ahead.value_or(0)) +
         field_if(spec.scale.has_value(), "scale", spec.scale.value_or(0)) +
         field_if(spec.softcap > 0, "softcap", spec.softcap) + field_if(spec.sinks, "sinks", 1) +
         field_if(spec.log_sum_exp, "log_sum_exp", 1) + mask_fields(spec) + view_fields(spec) +
         field_if(spec.logits != Logits::normal, "logits", name_in(kLogitNames, spec.logits)) +
         field_if(spec.values != Values::normal, "values", name_in(kValueNames, spec.values));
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
  return !layout && value_dim == 0 && seed == 0 && file.empty() && feature_fields(*this).empty();
}

double CaseSpec::scores() const {
  return static_cast<double>(batch * heads) * static_cast<double>(q * kv);
}

double CaseSpec::input_elements() const {
  const std::int64_t kv_heads = heads / group;
  const std::int64_t key_and_value = dim + (value_dim > 0 ? value_dim : dim);
  return static_cast<double>(batch * heads) * static_cast<double>(q * dim) +
         static_cast<double>(batch * kv_heads) * static_cast<double>((kv + page) * key_and_value);
}

double CaseSpec::mask_elements() const {
  if (mask == MaskPattern::none) {
    return 0;
  }
  const auto size = [&](std::size_t axis, std::int64_t full) {
    return mask_shape[axis] == '1' ? 1 : static_cast<double>(full);
  };
  return size(0, batch) * size(1, heads) * size(2, q) * static_cast<double>(kv);
}

std::string workload_name(const CaseSpec& spec) {
  if (!spec.file.empty()) {
    return spec.file;
  }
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
  if (!spec.file.empty()) {
    return spec.file;
  }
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
