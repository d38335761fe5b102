#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <map>
#include <span>

#include "pipelines/cases/case.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

const std::map<std::string, Direction, std::less<>>& directions_by_name() {
  static const std::map<std::string, Direction, std::less<>> directions{
      {"grouped_conv_fwd", Direction::forward},
      {"grouped_conv_bwd_data", Direction::backward_data},
      {"grouped_conv_bwd_weight", Direction::backward_weight},
      {"grouped_conv_fwd_tile", Direction::forward},
      {"grouped_conv_bwd_data_tile", Direction::backward_data},
      {"grouped_conv_bwd_weight_tile", Direction::backward_weight}};
  return directions;
}

/// Hands out a line's numbers in order.
class LineNumbers {
 public:
  explicit LineNumbers(const std::vector<std::string>& words)
      : rest_(std::span(words).subspan(1)) {}

  std::size_t left() const { return rest_.size(); }

  const std::string& word(std::string_view name) {
    if (rest_.empty()) {
      throw InputError(fmt::format("the line ends before its {}", name));
    }
    const std::string& first = rest_.front();
    rest_ = rest_.subspan(1);
    return first;
  }
  std::int64_t one(std::string_view name, std::int64_t least, std::int64_t most = kMaxCaseSize) {
    return parse_case_number(name, word(name), least, most);
  }
  Sizes several(std::int64_t count, std::string_view name, std::int64_t least) {
    Sizes sizes(count);
    for (std::int64_t& size : sizes) {
      size = one(name, least);
    }
    return sizes;
  }

 private:
  std::span<const std::string> rest_;
};

std::string convolution_dtype(Direction direction, std::int64_t code) {
  if (code == (direction == Direction::backward_weight ? 5 : 2)) {
    return "bf16";
  }
  if (code == 0) {
    return "fp32";
  }
  return code == 1 ? "fp16" : "";
}

std::string convolution_layout(Direction direction, LineNumbers& numbers) {
  constexpr std::array kLayouts{"GNCHW_GKCYX", "GNHWC_GKYXC", "NHWGC_GKYXC", "NGCHW_GKYXC",
                                "NGCHW_GKCYX"};
  const std::int64_t first = direction == Direction::backward_weight ? 0 : 1;
  return kLayouts.at(first + numbers.one("layout", 0, 4 - first));
}

std::int64_t read_split_k(LineNumbers& numbers) {
  const std::string& text = numbers.word("splitK");
  return text == "all" || text == "-1"
             ? kSearchSplitK
             : parse_case_number("splitK, unless -1 or all,", text, 1, 65'536);
}

}  // namespace

bool is_convolution_name(std::string_view word) { return directions_by_name().contains(word); }

Sizes ConvolutionCase::output() const {
  Sizes sizes(input.size());
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    const std::int64_t room =
        input[d] + left_pad[d] + right_pad[d] - dilation[d] * (filter[d] - 1) - 1;
    sizes[d] = room < 0 ? 0 : room / stride[d] + 1;
  }
  return sizes;
}

double ConvolutionCase::flops() const {
  double total =
      2.0 * static_cast<double>(groups * batch) * static_cast<double>(out_channels * in_channels);
  const Sizes sizes = output();
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    total *= static_cast<double>(sizes[d] * filter[d]);
  }
  return total;
}

ConvolutionCase parse_convolution(const std::vector<std::string>& words) {
  LineNumbers numbers(words);
  ConvolutionCase conv;
  conv.direction = directions_by_name().at(words.front());
  conv.dtype_code = numbers.one("dtype", 0);
  conv.dtype = convolution_dtype(conv.direction, conv.dtype_code);
  conv.layout = convolution_layout(conv.direction, numbers);
  if (conv.direction == Direction::forward) {
    numbers.one("index type", 0, 1);
  }
  conv.verify = numbers.one("verify", 0, 2) != 0;
  numbers.one("init", 0);
  numbers.one("log", 0, 1);
  numbers.one("time", 0, 1);
  const std::int64_t dims = numbers.one("ndim", 1, 3);
  conv.groups = numbers.one("G", 1);
  conv.batch = numbers.one("N", 1);
  conv.out_channels = numbers.one("K", 1);
  conv.in_channels = numbers.one("C", 1);
  conv.filter = numbers.several(dims, "filter size", 1);
  conv.input = numbers.several(dims, "input size", 1);
  conv.stride = numbers.several(dims, "stride", 1);
  conv.dilation = numbers.several(dims, "dilation", 1);
  conv.left_pad = numbers.several(dims, "left padding", 0);
  conv.right_pad = numbers.several(dims, "right padding", 0);
  if (conv.direction == Direction::backward_weight ||
      (conv.direction == Direction::backward_data && numbers.left() > 0)) {
    conv.split_k = read_split_k(numbers);
  }
  if (numbers.left() > 0) {
    throw InputError(fmt::format("{} in {} dimensions takes {} values, but the line has {}",
                                 words.front(), dims, words.size() - 1 - numbers.left(),
                                 words.size() - 1));
  }
  if (conv.flops() == 0) {
    throw InputError(fmt::format("the filter, {} with dilation {}, is larger than the padded input",
                                 fmt::join(conv.filter, "x"), fmt::join(conv.dilation, "x")));
  }
  return conv;
}

std::string case_identity(const ConvolutionCase& conv) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(conv.direction),
                     conv.dtype_code, conv.layout, conv.groups, conv.batch, conv.out_channels,
                     conv.in_channels, conv.filter, conv.input, conv.stride, conv.dilation,
                     conv.left_pad, conv.right_pad, conv.split_k);
}

}  // namespace torchlap::detail
