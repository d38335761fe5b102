#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "attention/cases/case.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::attention::detail {
namespace {

using torchlap::detail::parse_bool;
using torchlap::detail::parse_integer;

constexpr auto kFieldNames = std::to_array<std::string_view>(
    {"batch",      "heads",      "kv_heads",   "group",        "q",
     "kv",         "dim",        "value_dim",  "causal",       "window",
     "scale",      "dtype",      "lengths",    "q_lengths",    "page",
     "layout",     "mask",       "mask_type",  "mask_shape",   "view",
     "logits",     "seed",       "values",     "mask_view",    "padding",
     "q_padding",  "softcap",    "sinks",      "log_sum_exp",  "ahead",
     "key_view",   "value_view", "index_view", "feature_view", "gradient_view",
     "freed_pages"});

/// "none", or ranges joined by slashes: "0-3/9-12".
std::vector<TokenRange> parse_ranges(const std::string& name, const std::string& text,
                                     std::int64_t length) {
  std::vector<TokenRange> ranges;
  if (text == "none") {
    return ranges;
  }
  for (const std::string& part : torchlap::detail::split(text, '/')) {
    const auto ends = torchlap::detail::split(part, '-');
    if (ends.size() != 2) {
      throw InputError(fmt::format("{} has '{}', but a sequence's is none, or as in 0-3/9-12", name,
                                   shorten(text, 40)));
    }
    const std::int64_t first = parse_case_number("a start in " + name, ends[0], 0, length - 1);
    ranges.push_back({first, parse_case_number("an end in " + name, ends[1], first, length - 1)});
  }
  return ranges;
}

/// A line's "name=value" words. Each `read` leaves its target as it is if the name is not there.
class Fields {
 public:
  explicit Fields(std::span<const std::string> words) {
    for (const std::string& word : words) {
      const auto equals = word.find('=');
      if (equals == std::string::npos) {
        throw InputError(
            fmt::format("expected name=value, with no spaces, but found '{}'", shorten(word, 40)));
      }
      const std::string name = word.substr(0, equals);
      if (std::ranges::count(kFieldNames, name) == 0) {
        throw InputError(fmt::format("attention has no '{}'; it has {}", shorten(name, 40),
                                     fmt::join(kFieldNames, ", ")));
      }
      if (!values_.emplace(name, word.substr(equals + 1)).second) {
        throw InputError(name + " is given twice");
      }
    }
  }

  /// Null if it is not there.
  const std::string* find(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? nullptr : &found->second;
  }

  void read_number(const char* name, std::int64_t& number, std::int64_t min,
                   std::int64_t max = kMaxCaseSize) const {
    if (const std::string* text = find(name)) {
      number = parse_case_number(name, *text, min, max);
    }
  }

  template <class Choice>
  void read_choice(const char* name, Choice& choice, std::span<const char* const> names) const {
    if (const std::string* text = find(name)) {
      choice = static_cast<Choice>(parse_case_choice(name, *text, names));
    }
  }

  void read_flag(const char* name, bool& flag) const {
    if (const std::string* text = find(name)) {
      const auto on = parse_bool(*text);
      if (!on) {
        throw InputError(fmt::format("{} is '{}', but must be 0 or 1", name, shorten(*text, 40)));
      }
      flag = *on;
    }
  }

  std::optional<double> real(const char* name) const {
    const std::string* text = find(name);
    if (text == nullptr) {
      return std::nullopt;
    }
    const double number = torchlap::detail::parse_real(*text).value_or(NAN);
    if (!std::isfinite(number)) {
      throw InputError(fmt::format("{} must be a number, but is '{}'", name, shorten(*text, 40)));
    }
    return number;
  }

  void read_padding(const std::string& name, PaddedRanges& padding, std::int64_t batch,
                    std::int64_t length) const {
    for (const std::string& part : by_sequence(name, batch)) {
      padding.push_back(parse_ranges(name, part, length));
    }
  }

  void read_lengths(const std::string& name, Indices& lengths, std::int64_t batch,
                    std::int64_t max) const {
    const std::vector<std::string> parts = by_sequence(name, batch);
    for (const std::string& part : parts) {
      lengths.push_back(parse_case_number("a value of " + name, part, 0, max));
    }
    if (!parts.empty() && std::ranges::max(lengths) == 0) {
      throw InputError(fmt::format("every value of {} is 0", name));
    }
  }

 private:
  /// Empty if it is not there.
  std::vector<std::string> by_sequence(const std::string& name, std::int64_t batch) const {
    const std::string* text = find(name);
    if (text == nullptr) {
      return {};
    }
    std::vector<std::string> parts = torchlap::detail::split(*text, ':');
    if (std::ssize(parts) != batch) {
      throw InputError(fmt::format("{} has {} values joined by colons, but batch is {}", name,
                                   parts.size(), batch));
    }
    return parts;
  }

  std::map<std::string, std::string> values_;
};

void read_sizes(const Fields& fields, bool needs_sizes, CaseSpec& spec) {
  fields.read_number("batch", spec.batch, 1, kMaxCaseBatch);
  for (const auto& [name, size] : {std::pair{"heads", &spec.heads},
                                   {"group", &spec.group},
                                   {"q", &spec.q},
                                   {"kv", &spec.kv},
                                   {"dim", &spec.dim}}) {
    fields.read_number(name, *size, 1);
  }
  for (const char* name : {"batch", "heads", "q", "kv", "dim"}) {
    if (needs_sizes && fields.find(name) == nullptr) {
      throw InputError(
          fmt::format("{} is missing: attention needs batch, heads, q, kv and dim", name));
    }
  }
  fields.read_number("value_dim", spec.value_dim, 0);
  fields.read_number("page", spec.page, 0);
  if (spec.heads % spec.group != 0) {
    throw InputError("group must divide heads");
  }
  std::int64_t kv_heads = spec.heads / spec.group;
  fields.read_number("kv_heads", kv_heads, 1);
  if (spec.heads % kv_heads != 0) {
    throw InputError(
        fmt::format("kv_heads is {}, which does not divide heads, {}", kv_heads, spec.heads));
  }
  if (fields.find("group") != nullptr && spec.group != spec.heads / kv_heads) {
    throw InputError("group times kv_heads must be heads");
  }
  spec.group = spec.heads / kv_heads;
  fields.read_lengths("lengths", spec.lengths, spec.batch, spec.kv);
  fields.read_lengths("q_lengths", spec.q_lengths, spec.batch, spec.q);
}

void read_causality(const Fields& fields, CaseSpec& spec) {
  const std::string* text = fields.find("causal");
  if (const auto on = text != nullptr ? parse_bool(*text) : std::nullopt) {
    spec.causal = *on ? Causal::bottom_right : Causal::none;
  } else {
    fields.read_choice("causal", spec.causal, kCausalNames);
  }
  fields.read_number("window", spec.window, 0);
  if (fields.find("ahead") != nullptr) {
    fields.read_number("ahead", spec.ahead.emplace(), 0);
  }
  if ((spec.window > 0 || spec.ahead) && spec.causal == Causal::none) {
    throw InputError("a window needs causal");
  }
}

/// It needs the mask's other fields.
void read_padding(const Fields& fields, CaseSpec& spec) {
  fields.read_padding("padding", spec.padding, spec.batch, spec.kv);
  fields.read_padding("q_padding", spec.q_padding, spec.batch, spec.q);
  if (spec.padding.empty() && spec.q_padding.empty()) {
    return;
  }
  if (fields.find("mask") != nullptr && spec.mask != MaskPattern::given) {
    throw InputError("padding and q_padding need mask=given");
  }
  spec.mask = MaskPattern::given;
  if (spec.mask_shape.front() == '1' &&
      std::ranges::adjacent_find(spec.padding, std::not_equal_to()) != spec.padding.end()) {
    throw InputError("padding differs between sequences, so mask_shape must start with b");
  }
}

void read_mask(const Fields& fields, CaseSpec& spec) {
  fields.read_choice("mask", spec.mask, kMaskPatternNames);
  fields.read_choice("mask_type", spec.mask_type, kMaskTypeNames);
  if (const std::string* shape = fields.find("mask_shape")) {
    if (!shape->ends_with('k') ||
        !std::ranges::equal(*shape, std::string_view("bhqk"),
                            [](char a, char b) { return a == b || a == '1'; })) {
      throw InputError(
          fmt::format("mask_shape is '{}', but must be bhqk with 1 for any of b, h and q",
                      shorten(*shape, 40)));
    }
    spec.mask_shape = *shape;
  }
  fields.read_choice("mask_view", spec.mask_view, kSideViewNames);
  read_padding(fields, spec);
  if (spec.mask != MaskPattern::none && !is_dense(spec.layout.value_or(Layout::bhsd))) {
    throw InputError("only a dense layout takes a mask");
  }
  if (spec.mask != MaskPattern::none && spec.has_lengths()) {
    throw InputError("a case takes a mask or lengths, and not both");
  }
}

void read_views(const Fields& fields, CaseSpec& spec) {
  fields.read_choice("view", spec.view, kViewNames);
  for (const auto& [name, view] :
       {std::pair{"key_view", &spec.key_view}, {"value_view", &spec.value_view}}) {
    if (fields.find(name) != nullptr) {
      fields.read_choice(name, view->emplace(), kViewNames);
    }
  }
  fields.read_choice("index_view", spec.index_view, kSideViewNames);
  fields.read_choice("feature_view", spec.feature_view, kSideViewNames);
  fields.read_choice("gradient_view", spec.gradient_view, kSideViewNames);
  fields.read_flag("freed_pages", spec.freed_pages);
}

void read_values(const Fields& fields, CaseSpec& spec) {
  if (const std::string* text = fields.find("dtype")) {
    const auto* type = torchlap::detail::element_type_named(*text);
    if (type == nullptr) {
      throw InputError(
          fmt::format("dtype is '{}', but must be fp32, fp16, bf16 or fp64", shorten(*text, 40)));
    }
    spec.dtype = type->dtype;
  }
  spec.scale = fields.real("scale");
  spec.softcap = fields.real("softcap").value_or(0);
  if (spec.softcap < 0) {
    throw InputError("softcap must be positive");
  }
  fields.read_flag("sinks", spec.sinks);
  fields.read_flag("log_sum_exp", spec.log_sum_exp);
  fields.read_choice("logits", spec.logits, kLogitNames);
  fields.read_choice("values", spec.values, kValueNames);
  using Limits = std::numeric_limits<std::int64_t>;
  fields.read_number("seed", spec.seed, Limits::min(), Limits::max());
}

}  // namespace

std::int64_t parse_case_number(std::string_view name, std::string_view text, std::int64_t min,
                               std::int64_t max) {
  const auto value = parse_integer(text);
  if (!value || *value < min || *value > max) {
    throw InputError(fmt::format("{} must be a whole number from {} to {}, but is '{}'", name, min,
                                 max, shorten(text, 40)));
  }
  return *value;
}

std::size_t parse_case_choice(std::string_view name, std::string_view text,
                              std::span<const char* const> choices) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) {
    throw InputError(fmt::format("{} is '{}', but must be one of {}", name, shorten(text, 40),
                                 fmt::join(choices, ", ")));
  }
  return found - choices.begin();
}

std::optional<CaseSpec> saved_call_spec(std::string_view line) {
  const std::string_view path = torchlap::detail::trim(line);
  return path.ends_with(".safetensors") ? std::optional(CaseSpec{.file = std::string(path)})
                                        : std::nullopt;
}

CaseSpec parse_spec(const std::vector<std::string>& words, bool needs_sizes) {
  if (words.empty()) {
    throw InputError("it is empty");
  }
  const std::span<const std::string> all = words;
  const Fields fields(all.subspan(all.front() == "attention" ? 1 : 0));
  CaseSpec spec;
  if (fields.find("layout") != nullptr) {
    fields.read_choice("layout", spec.layout.emplace(), kLayoutNames);
  }
  read_sizes(fields, needs_sizes, spec);
  read_causality(fields, spec);
  read_mask(fields, spec);
  read_views(fields, spec);
  read_values(fields, spec);
  spec.drop_implied_lengths();
  return spec;
}

}  // namespace torchlap::attention::detail
