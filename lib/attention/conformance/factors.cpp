// The space of attention calls. A level is the value of the field that its factor names, or else
// whole fields joined by commas, or "-" for none. Bars part the kinds, and `any` is drawn anew.
#include "attention/conformance/suite.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "attention/conformance/claims.hpp"
#include "core/strings.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

namespace core = torchlap::detail;

enum Stage : std::uint8_t { kSizes, kViews, kOptions, kMasks, kInputs };

struct Entry {
  const char* name;
  std::string levels;
  Stage stage = kSizes;
  bool chooses_path = false;
  /// The number up to which a level costs nothing more.
  double cheap = 1e9;
  const char* needs = "";
};

constexpr const char* kInputViews =
    "contiguous transposed packed sliced cache interleaved stepped columns unaligned "
    "expanded_heads expanded_batch";

std::string only_if(bool holds, const std::string& levels) { return holds ? levels : ""; }

Entry dtypes(const Support& support) {
  const auto names = support.dtypes | std::views::transform(dtype_name);
  return {"dtype", fmt::format("{}", fmt::join(names, "|")), kSizes, true};
}

Table table_of(const std::vector<Entry>& entries, Layout layout, const Support& support) {
  Table table;
  Random random;
  for (const Entry& entry : entries) {
    Factor factor{entry.name, {}, entry.stage, entry.chooses_path};
    if (*entry.needs != '\0') {
      const auto needed = std::ranges::find(table, entry.needs, &Factor::name);
      if (needed == table.end() || needed->levels.size() < 2) {
        continue;
      }
      factor.needs = needed - table.begin();
    }
    table.push_back(factor);
    Row row(table.size());
    row[factor.needs.value_or(0)] = factor.needs ? 1 : 0;
    for (const std::string& kind : core::split(entry.levels, '|')) {
      const int number = factor.levels.empty() ? 0 : factor.levels.back().kind + 1;
      for (const std::string& text : core::words(kind)) {
        // A level stays if the kernel claims the plain case with it.
        table.back().levels = {{text}};
        const auto spec = case_of(table, row, layout, random);
        if (spec && !unclaimed_feature(*spec, support)) {
          const double size = core::parse_real(text).value_or(
              text == "-" || entry.cheap == 1e9 ? 0 : 3 * entry.cheap);
          const bool is_scale = text.starts_with("scale=");
          const char* voids = is_scale ? "scale" : (spec->has_mild_inputs() ? "" : "gradient_view");
          factor.levels.push_back({text, number, std::max(size / entry.cheap, 1.0), voids});
        }
      }
    }
    table.back() = factor;
    if (factor.levels.empty() && entry.chooses_path && !factor.needs) {
      throw InputError(fmt::format("the claims leave no {} to test", entry.name));
    }
    if (factor.levels.empty()) {
      table.pop_back();
    }
  }
  return table;
}

/// Turns `shape` and `length` into the queries and keys, and names the numbers that follow them.
void add_sizes(std::map<std::string, std::string>& fields, Random& random) {
  const auto take = [&](const char* name, const std::string& usual) {
    auto field = fields.extract(name);
    return field ? field.mapped() : usual;
  };
  const std::string shape = take("shape", "square");
  const std::int64_t length =
      core::parse_integer(take("length", "1")).value_or(1 + random.below(400));
  const std::int64_t other = 1 + random.below(std::min<std::int64_t>(length, 150));
  const std::int64_t q = core::parse_integer(shape).value_or(shape == "chunk" ? other : length);
  const std::int64_t kv = shape == "prefix" ? length + other : (shape == "tall" ? other : length);
  const std::map<std::string, std::int64_t> numbers{{"short", std::max<std::int64_t>(kv - 1, 1)},
                                                    {"all", std::max(q, kv)},
                                                    {"past", kv + 1},
                                                    {"any", 1 + random.below(kv)},
                                                    {"eights", 32 + 8 * random.below(29)}};
  // A window that is meant to hide keys does so at any length.
  if (const auto window = core::parse_integer(fields.contains("window") ? fields["window"] : "");
      window >= kv && window <= 128) {
    fields["window"] = std::to_string(1 + *window % numbers.at("short"));
  }
  for (auto& [name, text] : fields) {
    text = numbers.contains(text) ? std::to_string(numbers.at(text)) : text;
  }
  fields.insert({{"q", std::to_string(q)}, {"kv", std::to_string(kv)}});
  const std::int64_t group = fields.contains("group") ? std::stoll(fields.at("group")) : 1;
  fields.emplace("heads", std::to_string(group * std::stoll(take("kv_heads", "1"))));
}

}  // namespace

Table usual_factors(Layout layout, const ConformanceOptions& options, const Features& features) {
  const Support& support = options.support;
  const std::string claimed = fmt::format("{}", fmt::join(support.head_dims, "|"));
  const std::string dims = "64 32|128|256|40 48 72 80 96 160 192 eights|33 63 127 255|8 16 20|" +
                           only_if(features.large_heads, "257 320 512");
  const bool paged = layout == Layout::paged;
  return table_of(
      {{"dim", claimed.empty() ? dims : claimed, kSizes, true, 96},
       dtypes(support),
       {"length",
        "37 17 97 150 any|1 2 3 7 8 9|15 31 63 127 255|16 32 64 128 256|33 65 129 257|513 700 1025",
        kSizes, true, 48},
       // A number is that of the queries. A chunk has fewer than the length; a prefix adds keys.
       {"shape", "square|1|2 4 8|chunk prefix|tall", kSizes, true, 8},
       {"group", "1|2 4|3 5 7 12|8 16 32", kSizes, true, 2},
       {"kv_heads", "2 1 3", kSizes, false, 1.5},
       {"batch", is_dense(layout) ? "2 1 3" : "4 1 2 7", kSizes, false, 2},
       {"causal", "-|top_left|bottom_right", kSizes, true},
       {"window", "-|1 2 16 19 32 64 128 any short|all past 1073741824", kSizes, true, 1e9,
        "causal"},
       {"page", only_if(paged, "16 1 8 24 32 64 256 544")},
       {"view",
        "contiguous|transposed|packed|sliced cache interleaved|stepped "
        "columns|unaligned|expanded_heads|expanded_batch",
        kSizes, true},
       {"key_view", std::string("- ") + kInputViews, kViews},
       {"value_view", std::string("- ") + kInputViews, kViews},
       {"index_view",
        only_if(!is_dense(layout), paged ? "- sliced transposed stepped" : "- stepped"), kViews},
       {"gradient_view", only_if(options.gradients, "- transposed sliced stepped expanded")},
       {"value_dim",
        only_if(support.value_dim, "- " + (claimed.empty() ? "32 64 128 192" : claimed)), kOptions,
        false, 96},
       {"scale", "- 0.3 1 0.01", kOptions},
       {"ahead", only_if(features.two_sided_windows, "- 0 1 16 any all"), kOptions, false, 1e9,
        "causal"},
       {"softcap", only_if(features.softcap, "- 1.5 50"), kOptions},
       {"sinks", only_if(features.sinks, "- 1")},
       {"log_sum_exp", only_if(features.log_sum_exp, "- 1")},
       {"feature_view", only_if(features.sinks || features.log_sum_exp, "- sliced stepped"),
        kViews},
       {"mask", "-|random left right middle rows documents sparse", kMasks, true},
       {"mask_type", "bool additive bias lowest large_bias", kMasks, false, 1e9, "mask"},
       {"mask_shape", "b11k b1qk bhqk 11qk 1hqk 111k bh1k 1h1k", kMasks, false, 1e9, "mask"},
       {"mask_view", "contiguous sliced transposed expanded stepped unaligned", kMasks, false, 1e9,
        "mask"},
       {"inputs",
        "- logits=large logits=huge_products logits=huge logits=peaked logits=rising "
        "logits=falling values=huge values=huge_queries values=huge_keys values=tiny values=offset "
        "values=outliers values=zeros values=sparse values=constant scale=0 scale=-0.2",
        kInputs}},
      layout, support);
}

Table long_factors(Layout layout, const Support& support, const Features& features) {
  // Ramps put the weight on the keys at a limit. With normal inputs, the first causal queries'
  // large outputs would set the tolerance for the last.
  const std::string counts = fmt::format(
      "q=1,kv=4099,batch=2,heads=4,group=2 q=4,kv=8200,heads=2,causal=1 q=16,kv=4200,values=offset "
      "q=16,kv=4200,values=huge q=40,kv=4200,causal=1,logits=rising "
      "q=40,kv=4200,causal=1,window=4096,logits=falling q=3,kv=2051,mask=left "
      "q=2,kv=2051,mask=sparse,mask_shape=11qk q=1100,kv=1100,causal={0},values=growing "
      "q=2200,kv=2200,causal={0},logits=diagonal q=2051,kv=2051,values=offset "
      "q=2,kv=70001,causal=1 "
      "q=1,kv=70001,values=offset q=1,kv=70001,causal=1,window=66000,logits=falling "
      "q=70001,kv=3,causal=top_left q=2,kv=5,batch=261 q=1,kv=2,batch=2,heads=130,group=13 {1}",
      support.top_left ? "top_left" : "bottom_right",
      is_dense(layout) ? "q=1,kv=2,batch=65536 q=1,kv=2,heads=66000" : "q=1,kv=2,batch=1025");
  Indices dims = support.head_dims;
  std::erase_if(dims,
                [&](std::int64_t dim) { return dim < kMinUsualHead && !support.small_heads; });
  const std::int64_t dim = dims.empty() ? kMinUsualHead : std::ranges::min(dims);
  return table_of({{"dim", std::to_string(dim)},
                   dtypes(support),
                   {"view", "contiguous transposed"},
                   {"page", only_if(layout == Layout::paged, "16 1")},
                   {"sinks", only_if(features.sinks, "- 1")},
                   {"log_sum_exp", only_if(features.log_sum_exp, "- 1")},
                   {"counts", counts}},
                  layout, support);
}

std::optional<CaseSpec> case_of(const Table& table, const Row& row, Layout layout, Random& random) {
  std::map<std::string, std::string> fields;
  for (std::size_t f = 0; f < table.size(); ++f) {
    const std::string& text = row[f] == kNoLevel ? "-" : table[f].levels[row[f]].text;
    for (const std::string& field : core::split(text, ',')) {
      if (const std::size_t equals = field.find('='); equals != std::string::npos) {
        fields[field.substr(0, equals)] = field.substr(equals + 1);
      } else if (field != "-") {
        fields[table[f].name] = field;
      }
    }
  }
  add_sizes(fields, random);
  std::string line;
  for (const auto& [name, text] : fields) {
    line += fmt::format("{}={} ", name, text);
  }
  return case_of(line, layout, random);
}

std::optional<CaseSpec> case_of(const std::string& line, Layout layout, Random& random) {
  if (!is_dense(layout) && line.find("mask") != std::string::npos) {
    return std::nullopt;
  }
  CaseSpec spec = parse_spec(core::words(line), false);
  spec.layout = layout;
  spec.page = layout == Layout::paged && spec.page == 0 ? 16 : spec.page;
  // A stride of 0 needs something to step over.
  spec.heads *= spec.has_view(View::expanded_heads) && spec.heads == spec.group ? 2 : 1;
  spec.batch *= spec.has_view(View::expanded_batch) && spec.batch == 1 ? 2 : 1;
  spec.seed = random.below(1'000'000);
  return spec;
}

}  // namespace torchlap::attention::detail
