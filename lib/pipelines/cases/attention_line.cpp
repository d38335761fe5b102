#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/cases/case.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

using AttentionFields = std::map<std::string, std::string>;

constexpr auto kAttentionKeys =
    std::to_array<std::string_view>({"batch", "heads", "kv_heads", "q", "kv", "dim", "causal",
                                     "dtype", "lengths", "q_lengths", "page"});

AttentionFields attention_fields(const std::vector<std::string>& words) {
  AttentionFields fields;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const auto equals = words[i].find('=');
    if (equals == std::string::npos) {
      throw InputError(fmt::format("expected name=value, with no spaces, but found '{}'",
                                   shorten(words[i], 40)));
    }
    const std::string key = words[i].substr(0, equals);
    if (std::ranges::find(kAttentionKeys, key) == kAttentionKeys.end()) {
      throw InputError(fmt::format("attention has no '{}'; it has {}", shorten(key, 40),
                                   fmt::join(kAttentionKeys, ", ")));
    }
    if (!fields.emplace(key, words[i].substr(equals + 1)).second) {
      throw InputError(fmt::format("{} is given twice", key));
    }
  }
  return fields;
}

std::string causal_named(const std::string& text) {
  if (text == "top_left" || text == "bottom_right") {
    return text;
  }
  if (const auto on = text == "none" ? false : parse_bool(text)) {
    return *on ? "bottom_right" : "";
  }
  throw InputError(
      fmt::format("causal is '{}', but must be 0, 1, true, false, top_left or bottom_right",
                  shorten(text, 40)));
}

std::string attention_dtype_named(const std::string& text) {
  static const std::map<std::string, std::string> names{
      {"fp32", "fp32"}, {"f32", "fp32"},      {"float32", "fp32"}, {"float", "fp32"},
      {"fp16", "fp16"}, {"f16", "fp16"},      {"float16", "fp16"}, {"half", "fp16"},
      {"fp64", "fp64"}, {"f64", "fp64"},      {"float64", "fp64"}, {"double", "fp64"},
      {"bf16", "bf16"}, {"bfloat16", "bf16"}, {"fp8", "fp8"},      {"bf8", "bf8"},
      {"int8", "int8"}};
  const auto found = names.find(text);
  if (found == names.end()) {
    throw InputError(
        fmt::format("dtype is '{}', but must be fp32, fp16, bf16 or fp64", shorten(text, 40)));
  }
  return found->second;
}

Sizes sequence_lengths(const AttentionFields& fields, const std::string& key, std::int64_t batch,
                       std::int64_t longest) {
  Sizes lengths;
  if (!fields.contains(key)) {
    return lengths;
  }
  const auto parts = split(fields.at(key), ':');
  if (std::ssize(parts) != batch) {
    throw InputError(fmt::format("{} has {} values joined by colons, but batch is {}", key,
                                 parts.size(), batch));
  }
  lengths.reserve(parts.size());
  for (const std::string& part : parts) {
    lengths.push_back(parse_case_number("a value of " + key, part, 0, longest));
  }
  if (std::ranges::max(lengths) == 0) {
    throw InputError(fmt::format("every value of {} is 0", key));
  }
  return lengths;
}

/// Empties the lists that only repeat their defaults, so that equal cases get equal lines.
void drop_implied_lengths(AttentionCase& attention) {
  if (std::ranges::all_of(attention.lengths, [&](std::int64_t n) { return n == attention.kv; })) {
    attention.lengths.clear();
  }
  Sizes given = std::exchange(attention.q_lengths, {});
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i] != attention.queries_of(i)) {
      attention.q_lengths = std::move(given);
      return;
    }
  }
}

}  // namespace

std::int64_t AttentionCase::keys_of(std::size_t sequence) const {
  return lengths.empty() ? kv : lengths[sequence];
}

std::int64_t AttentionCase::queries_of(std::size_t sequence) const {
  if (!q_lengths.empty()) {
    return q_lengths[sequence];
  }
  return q == kv ? keys_of(sequence) : q;
}

AttentionCase parse_attention(const std::vector<std::string>& words) {
  const AttentionFields fields = attention_fields(words);
  const auto number = [&](const std::string& key, std::int64_t most = kMaxCaseSize) {
    if (!fields.contains(key)) {
      throw InputError(
          fmt::format("{} is missing: attention needs batch, heads, q, kv and dim", key));
    }
    return parse_case_number(key, fields.at(key), 1, most);
  };
  AttentionCase attention;
  attention.batch = number("batch", kMaxCaseBatch);
  attention.heads = number("heads");
  attention.kv_heads = fields.contains("kv_heads") ? number("kv_heads") : attention.heads;
  attention.q = number("q");
  attention.kv = number("kv");
  attention.dim = number("dim");
  if (attention.heads % attention.kv_heads != 0) {
    throw InputError(fmt::format("kv_heads is {}, which does not divide heads, {}",
                                 attention.kv_heads, attention.heads));
  }
  if (fields.contains("causal")) {
    attention.causal = causal_named(fields.at("causal"));
  }
  if (fields.contains("dtype")) {
    attention.dtype = attention_dtype_named(fields.at("dtype"));
  }
  if (fields.contains("page")) {
    attention.page = parse_case_number("page", fields.at("page"), 0);
  }
  attention.lengths = sequence_lengths(fields, "lengths", attention.batch, attention.kv);
  attention.q_lengths = sequence_lengths(fields, "q_lengths", attention.batch, attention.q);
  drop_implied_lengths(attention);
  return attention;
}

std::string case_line(const AttentionCase& attention) {
  std::string line = fmt::format("attention batch={} heads={}", attention.batch, attention.heads);
  if (attention.kv_heads != attention.heads) {
    line += fmt::format(" kv_heads={}", attention.kv_heads);
  }
  line += fmt::format(" q={} kv={} dim={}", attention.q, attention.kv, attention.dim);
  if (!attention.causal.empty()) {
    line += " causal=" + attention.causal;
  }
  if (!attention.dtype.empty()) {
    line += " dtype=" + attention.dtype;
  }
  if (!attention.lengths.empty()) {
    line += fmt::format(" lengths={}", fmt::join(attention.lengths, ":"));
  }
  if (!attention.q_lengths.empty()) {
    line += fmt::format(" q_lengths={}", fmt::join(attention.q_lengths, ":"));
  }
  if (attention.page > 0) {
    line += fmt::format(" page={}", attention.page);
  }
  return line;
}

}  // namespace torchlap::detail
