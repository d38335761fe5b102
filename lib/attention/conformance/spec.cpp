#include "attention/conformance/spec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

using Names = std::span<const char* const>;

constexpr std::array kLayouts{"bhsd", "bshd", "varlen", "paged"};
constexpr std::array kAlignments{"none", "top_left", "bottom_right"};
constexpr std::array kMaskPatterns{"none", "left", "right", "middle", "random", "rows"};
constexpr std::array kMaskTypes{"bool", "additive", "bias"};
constexpr std::array kViews{"contiguous", "sliced", "transposed", "packed", "stepped"};
constexpr std::array kLogits{"normal", "large"};

constexpr std::int64_t kLargestSize = 1 << 16;
/// Of a case's inputs, and of its scores.
constexpr double kMostCaseElements = 1 << 28;

template <class Choice>
void read_choice(const Params& fields, const char* name, Names names, Choice& choice) {
  const std::string text = fields.get(name, names[static_cast<std::size_t>(choice)]);
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) {
    throw InputError(
        fmt::format("{} is '{}', but must be one of {}", name, text, fmt::join(names, ", ")));
  }
  choice = static_cast<Choice>(found - names.begin());
}

void read_size(const Params& fields, const char* name, std::int64_t least, std::int64_t& size) {
  size = fields.get(name, size);
  if (size < least || size > kLargestSize) {
    throw InputError(
        fmt::format("{} is {}, but must be from {} to {}", name, size, least, kLargestSize));
  }
}

Params fields_of(const std::string& line) {
  Params fields;
  for (const std::string& word : torchlap::detail::words(torchlap::detail::lowercase(line))) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) {
      throw InputError(fmt::format("'{}' is not NAME=VALUE", word));
    }
    if (fields.contains(word.substr(0, equals))) {
      throw InputError(word.substr(0, equals) + " is given twice");
    }
    fields.set(word.substr(0, equals), word.substr(equals + 1));
  }
  if (fields.empty()) {
    throw InputError("it is empty");
  }
  return fields;
}

void check_spec(const Spec& spec) {
  const std::string& shape = spec.mask_shape;
  if (shape.size() != 4 || shape.back() != 'k' ||
      !std::ranges::equal(shape, std::string_view("bhqk"),
                          [](char a, char b) { return a == b || a == '1'; })) {
    throw InputError(
        fmt::format("mask_shape is '{}', but must be bhqk with 1 for any of b, h and q", shape));
  }
  if (spec.heads % spec.group != 0) {
    throw InputError("group must divide heads");
  }
  if (spec.window > 0 && spec.causal == Causal::none) {
    throw InputError("a window needs causal");
  }
  if (spec.mask != MaskPattern::none && !is_dense(spec.layout)) {
    throw InputError("only a dense layout takes a mask");
  }
  if (!std::isfinite(spec.scale) || spec.scale < 0) {
    throw InputError("scale must be positive");
  }
  const auto tokens = static_cast<double>(spec.batch * spec.heads) *
                      static_cast<double>(std::max(spec.q, spec.kv + 4 * spec.page));
  if (tokens *
          static_cast<double>(std::max({spec.dim, spec.value_dim, std::min(spec.q, spec.kv)})) >
      kMostCaseElements) {
    throw InputError("it needs more than 2^28 elements");
  }
}

Spec read_spec(const Params& fields) {
  Spec spec;
  read_choice(fields, "layout", kLayouts, spec.layout);
  read_choice(fields, "causal", kAlignments, spec.causal);
  read_choice(fields, "mask", kMaskPatterns, spec.mask);
  read_choice(fields, "mask_type", kMaskTypes, spec.mask_type);
  read_choice(fields, "view", kViews, spec.view);
  read_choice(fields, "logits", kLogits, spec.large_logits);
  for (const auto& [name, size] : {std::pair{"batch", &spec.batch},
                                   {"heads", &spec.heads},
                                   {"group", &spec.group},
                                   {"q", &spec.q},
                                   {"kv", &spec.kv},
                                   {"dim", &spec.dim},
                                   {"page", &spec.page}}) {
    read_size(fields, name, 1, *size);
  }
  read_size(fields, "value_dim", 0, spec.value_dim);
  read_size(fields, "window", 0, spec.window);
  spec.dtype = parse_dtype(fields.get("dtype", "fp32"));
  spec.scale = fields.get("scale", spec.scale);
  spec.mask_shape = fields.get("mask_shape", spec.mask_shape);
  spec.seed = fields.get("seed", spec.seed);
  if (const auto unknown = fields.unread(); !unknown.empty()) {
    throw InputError(fmt::format("there is no field '{}'", unknown.front()));
  }
  check_spec(spec);
  return spec;
}

}  // namespace

std::string to_line(const Spec& spec) {
  std::string line = fmt::format("layout={} dtype={} batch={} heads={} q={} kv={} dim={}",
                                 layout_name(spec.layout), dtype_name(spec.dtype), spec.batch,
                                 spec.heads, spec.q, spec.kv, spec.dim);
  const auto add = [&](bool matters, const char* name, const auto& value) {
    if (matters) {
      line += fmt::format(" {}={}", name, value);
    }
  };
  const bool masked = spec.mask != MaskPattern::none;
  add(spec.group > 1, "group", spec.group);
  add(spec.value_dim > 0, "value_dim", spec.value_dim);
  add(spec.causal != Causal::none, "causal", kAlignments.at(static_cast<std::size_t>(spec.causal)));
  add(spec.window > 0, "window", spec.window);
  add(spec.scale > 0, "scale", spec.scale);
  add(masked, "mask", kMaskPatterns.at(static_cast<std::size_t>(spec.mask)));
  add(masked, "mask_type", kMaskTypes.at(static_cast<std::size_t>(spec.mask_type)));
  add(masked, "mask_shape", spec.mask_shape);
  add(spec.view != View::contiguous, "view", kViews.at(static_cast<std::size_t>(spec.view)));
  add(spec.large_logits, "logits", "large");
  add(spec.layout == Layout::paged, "page", spec.page);
  add(true, "seed", spec.seed);
  return line;
}

Spec parse_spec(const std::string& line) {
  try {
    return read_spec(fields_of(line));
  } catch (const InputError& error) {
    throw InputError(torchlap::detail::printable(
        fmt::format("the case '{}': {}", torchlap::detail::shorten(line, 200), error.what())));
  }
}

std::optional<std::string> unclaimed_feature(const Spec& spec, const Support& support) {
  if (std::ranges::count(support.dtypes, spec.dtype) == 0) {
    return dtype_name(spec.dtype);
  }
  const auto other_size = [&](std::int64_t dim) {
    return dim > 0 && !support.head_dims.empty() && std::ranges::count(support.head_dims, dim) == 0;
  };
  const bool masked = spec.mask != MaskPattern::none;
  for (const auto& [feature, lacking] :
       {std::pair{"other head sizes", other_size(spec.dim) || other_size(spec.value_dim)},
        {"masks", masked && !support.masks},
        {"additive_masks",
         masked && spec.mask_type != MaskType::boolean && !support.additive_masks},
        {"top_left", spec.causal == Causal::top_left && !support.top_left},
        {"bottom_right", spec.causal == Causal::bottom_right && !support.bottom_right},
        {"windows", spec.window > 0 && !support.windows},
        {"grouped_heads", spec.group > 1 && !support.grouped_heads},
        {"custom_scale", spec.scale > 0 && !support.custom_scale},
        {"unequal_lengths", spec.q != spec.kv && !support.unequal_lengths},
        {"value_dim", spec.value_dim > 0 && spec.value_dim != spec.dim && !support.value_dim},
        {"strided", spec.view != View::contiguous && !support.strided},
        {"strided_heads", spec.view == View::stepped && !support.strided_heads}}) {
    if (lacking) {
      return feature;
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::attention::detail
