#include "pipelines/modules/wrapper_source.hpp"

#include <algorithm>

#include "core/files.hpp"
#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

/// What follows the first `open`, up to one of the characters `close`. Empty without them.
std::string_view text_between(std::string_view text, std::string_view open,
                              std::string_view close) {
  const auto start = text.find(open);
  if (start == std::string_view::npos) {
    return {};
  }
  text.remove_prefix(start + open.size());
  const auto end = text.find_first_of(close);
  return end == std::string_view::npos ? "" : trim(text.substr(0, end));
}

std::optional<std::int64_t> number_between(std::string_view text, std::string_view open,
                                           std::string_view close) {
  const std::string_view digits = text_between(text, open, close);
  return parse_integer(digits.substr(0, digits.find('L')));
}

std::vector<std::int64_t> braced_numbers(std::string_view line) {
  std::vector<std::int64_t> numbers;
  for (const std::string& part : split(text_between(line, "{", "}"), ',')) {
    if (const auto number = parse_integer(trim(part.substr(0, part.find('L'))))) {
      numbers.push_back(*number);
    }
  }
  return numbers;
}

/// One line of a `check_input_N` function, such as "if (64 != arg0_1_size[1]) {".
void read_input_check(std::string_view line, CompiledInput& input) {
  if (const auto dtype = text_between(line, "= aoti_torch_dtype_", "("); !dtype.empty()) {
    input.element = find_element_type(&ElementType::torch, dtype);
  }
  if (const auto name = text_between(line, "ConstantHandle ", "="); !name.empty()) {
    input.name = name;
  }
  const auto index = number_between(line, "[", "]");
  if (!line.starts_with("if (") || !index || *index < 0 ||
      std::cmp_greater_equal(*index, kMaxInputRank)) {
    return;
  }
  input.dimensions.resize(std::max<std::size_t>(input.dimensions.size(), *index + 1));
  CompiledDimension& dimension = input.dimensions[*index];
  const auto exact = number_between(line, "if (", "!");
  if (line.find("_stride[") != std::string_view::npos) {
    dimension.stride = exact;
  } else {
    dimension.least = exact.value_or(number_between(line, "] <", ")").value_or(dimension.least));
    dimension.most = exact.value_or(number_between(line, "] >", ")").value_or(dimension.most));
  }
}

/// One line with a call such as "assert_size_stride(arg0_1, {s23, 8L}, {8L, 1L})".
void read_size_symbols(std::string_view line, std::vector<CompiledInput>& inputs) {
  const std::string_view call = line.substr(line.find("assert_size_stride("));
  const auto input = std::ranges::find(inputs, text_between(call, "(", ","), &CompiledInput::name);
  const std::vector<std::string> sizes = split(text_between(call, "{", "}"), ',');
  if (input == inputs.end() || sizes.size() != input->dimensions.size()) {
    return;
  }
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (CompiledDimension& dimension = input->dimensions[d]; dimension.least != dimension.most) {
      dimension.symbol = trim(sizes[d]);
    }
  }
}

/// One line such as "constants_info_[0].data_size = 64;".
void read_weight_field(std::string_view line, std::vector<CompiledWeight>& weights) {
  const std::string_view field = text_between(line, "].", "=");
  if (field == "name") {
    weights.emplace_back();
  }
  if (weights.empty()) {
    return;
  }
  CompiledWeight& weight = weights.back();
  if (field == "original_fqn") {
    weight.name = text_between(line, "\"", "\"");
  } else if (field == "data_size") {
    weight.bytes = number_between(line, "=", ";").value_or(0);
  } else if (field == "from_folded") {
    weight.folded = text_between(line, "=", ";") == "true";
  } else if (field == "shape") {
    weight.type.shape = braced_numbers(line);
  } else if (field == "stride") {
    weight.strides = braced_numbers(line);
  } else if (field == "dtype") {
    // Older releases write static_cast<int32_t>(at::kFloat), and are left unchecked.
    weight.type.element =
        find_element_type(&ElementType::torch, text_between(line, "torch_dtype_", ";()"));
  }
}

bool calls_kernel(std::string_view line) {
  const auto has = [&](std::string_view call) { return line.find(call) != std::string_view::npos; };
  return line.starts_with("cpp_") ||
         (!line.starts_with("//") &&
          (has("aoti_torch_cpu_") || has("aoti_torch_proxy_executor_call_function(") ||
           has("aoti_torch_copy_(") || has("aoti_torch_index_put_out(") ||
           has("aoti_torch_scatter_")));
}

}  // namespace

std::optional<WrapperFacts> read_wrapper_source(std::string_view source) {
  // The inputs, outputs, constants, device, folder of GPU kernels, and whether weights are inside.
  const auto base = split(text_between(source, ": AOTInductorModelBase(", "{"), ',');
  if (base.size() < 6) {
    return std::nullopt;
  }
  WrapperFacts facts{.holds_weights = base[5].find("false") == std::string::npos};
  enum class Section : std::uint8_t { other, input_check, run } section = Section::other;
  for (const Line& line : nonblank_lines(source)) {
    const std::string& text = line.text;
    if (text.find("static void check_input_") != std::string::npos) {
      section = Section::input_check;
      facts.inputs.emplace_back();
    } else if (text.starts_with("static bool _check_aoti") ||
               text.starts_with("} // AOTInductorModel::run_impl")) {
      section = Section::other;
    } else if (text.starts_with("void AOTInductorModel::run_impl(")) {
      section = Section::run;
    } else if (text.starts_with("constants_info_[")) {
      read_weight_field(text, facts.weights);
    } else if (section == Section::input_check) {
      read_input_check(text, facts.inputs.back());
    } else if (section == Section::run && text.find("assert_size_stride(") != std::string::npos) {
      read_size_symbols(text, facts.inputs);
    } else if (section == Section::run && calls_kernel(text)) {
      ++facts.kernel_calls;
    }
  }
  if (parse_integer(trim(base[0])) != std::ssize(facts.inputs)) {
    return std::nullopt;
  }
  return facts;
}

std::set<std::int64_t> read_index_bounds(std::string_view source) {
  // As in "index out of bounds: 0 <= tmp2 < 300L", in C++ and in Triton.
  constexpr std::string_view kCheck = "index out of bounds: 0 <= ";
  std::set<std::int64_t> bounds;
  for (auto at = source.find(kCheck); at != std::string_view::npos;
       at = source.find(kCheck, at + 1)) {
    // A dynamic size may be as small as 2.
    bounds.insert(number_between(source.substr(at), " < ", "\"").value_or(2));
  }
  return bounds;
}

}  // namespace torchlap::detail
