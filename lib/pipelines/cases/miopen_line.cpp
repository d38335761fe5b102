#include "pipelines/cases/miopen_line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/cases/case.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

struct DriverFlag {
  std::string_view name;
  char letter;
  /// The driver's default.
  std::string_view value{};
};

constexpr auto kProblemFlags = std::to_array<DriverFlag>(
    {{"forw", 'F', "0"},          {"spatial_dim", '_', "2"},   {"verify", 'V', "1"},
     {"batchsize", 'n', "100"},   {"in_channels", 'c', "3"},   {"out_channels", 'k', "32"},
     {"group_count", 'g', "1"},   {"in_d", '!', "32"},         {"in_h", 'H', "32"},
     {"in_w", 'W', "32"},         {"fil_d", '@', "3"},         {"fil_h", 'y', "3"},
     {"fil_w", 'x', "3"},         {"conv_stride_d", '#', "1"}, {"conv_stride_h", 'u', "1"},
     {"conv_stride_w", 'v', "1"}, {"dilation_d", '^', "1"},    {"dilation_h", 'l', "1"},
     {"dilation_w", 'j', "1"},    {"pad_d", '$', "0"},         {"pad_h", 'p', "0"},
     {"pad_w", 'q', "0"},         {"in_layout", 'I'},          {"fil_layout", 'f'},
     {"out_layout", 'O'}});

/// Any value but the default asks for work that a convolution case cannot describe.
constexpr auto kDefaultOnlyFlags = std::to_array<DriverFlag>({{"mode", 'm', "conv"},
                                                              {"bias", 'b', "0"},
                                                              {"pad_mode", 'z', "default"},
                                                              {"pad_val", 'r', "0"},
                                                              {"trans_output_pad_d", '%', "0"},
                                                              {"trans_output_pad_h", 'Y', "0"},
                                                              {"trans_output_pad_w", 'X', "0"},
                                                              {"tensor_vect", 'Z', "0"},
                                                              {"vector_length", 'L', "1"},
                                                              {"in_cast_type", 'U', "-1"},
                                                              {"wei_cast_type", 'R', "-1"},
                                                              {"out_cast_type", 'T', "-1"}});

/// These steer the driver, and leave the problem as it is.
constexpr auto kIgnoredFlags = std::to_array<DriverFlag>({{"time", 't'},
                                                          {"iter", 'i'},
                                                          {"wall", 'w'},
                                                          {"search", 's'},
                                                          {"solution", 'S'},
                                                          {"printconv", 'P'},
                                                          {"dump_output", 'o'},
                                                          {"gpualloc", 'G'},
                                                          {"verification_cache", 'C'},
                                                          {"in_data", 'd'},
                                                          {"weights", 'e'},
                                                          {"in_bias", 'a'},
                                                          {"dout_data", 'D'}});

/// One direction: its bit in the driver's -F, and ckProfiler's codes for it.
struct DriverDirection {
  std::int64_t bit;
  std::string_view operation;
  /// In the order of kDriverOperations.
  std::array<int, 4> dtypes;
  int channels_first;
  int channels_last;
};

constexpr std::array kDriverOperations{"conv", "convfp16", "convbfp16", "convint8"};
constexpr std::array kDriverDirections{
    DriverDirection{1, "grouped_conv_fwd", {0, 1, 2, 3}, 3, 1},
    DriverDirection{2, "grouped_conv_bwd_data", {0, 1, 2, 3}, 3, 1},
    DriverDirection{4, "grouped_conv_bwd_weight", {0, 1, 5, 4}, 4, 2}};

/// Those after the driver's name and before a comment. Letter case tells flags apart, and "-#" is
/// one.
std::vector<std::string> driver_words(std::string_view line) {
  std::size_t comment = line.find('#');
  while (comment != std::string_view::npos && line.substr(0, comment).ends_with('-')) {
    comment = line.find('#', comment + 1);
  }
  const std::vector<std::string> all = words(line.substr(0, comment));
  const auto driver = std::ranges::find_if(all, [](const std::string& word) {
    const std::string name = lowercase(word);
    return name.ends_with("miopendriver") || name.ends_with("miopendriver.exe");
  });
  return {driver == all.end() ? driver : driver + 1, all.end()};
}

const DriverFlag* find_driver_flag(std::span<const DriverFlag> flags, const std::string& word) {
  const auto found = std::ranges::find_if(flags, [&](const DriverFlag& flag) {
    return word == std::string{'-', flag.letter} || word == fmt::format("--{}", flag.name);
  });
  return found == flags.end() ? nullptr : &*found;
}

class DriverSettings {
 public:
  explicit DriverSettings(std::span<const std::string> arguments) {
    for (const DriverFlag& flag : kProblemFlags) {
      values_[std::string(flag.name)] = flag.value;
    }
    for (; !arguments.empty(); arguments = arguments.subspan(2)) {
      if (arguments.size() == 1) {
        throw InputError(fmt::format("'{}' has no value", shorten(arguments[0], 40)));
      }
      set(arguments[0], lowercase(arguments[1]));
    }
  }

  std::int64_t number(const std::string& name, std::int64_t min,
                      std::int64_t max = kMaxCaseSize) const {
    return parse_case_number(name, values_.at(name), min, max);
  }

  /// The driver counts the channels of all groups together.
  std::int64_t per_group(const std::string& name) const {
    const std::int64_t groups = number("group_count", 1);
    const std::int64_t channels = number(name, 1);
    if (channels % groups != 0) {
      throw InputError(
          fmt::format("group_count is {}, which does not divide {}, {}", groups, name, channels));
    }
    return channels / groups;
  }

  bool channels_last(std::size_t dims) const {
    const std::string axes = std::string("dhw").substr(3 - dims);
    const std::string first = "nc" + axes;
    const std::string last = "n" + axes + "c";
    const bool is_last = values_.at("in_layout") == last;
    for (const char* name : {"in_layout", "fil_layout", "out_layout"}) {
      if (const std::string& layout = values_.at(name);
          !layout.empty() && layout != (is_last ? last : first)) {
        throw InputError(fmt::format("{} is '{}', but the layouts must all be {} or all be {}",
                                     name, shorten(layout, 40), first, last));
      }
    }
    return is_last;
  }

 private:
  void set(const std::string& word, const std::string& value) {
    if (const DriverFlag* flag = find_driver_flag(kProblemFlags, word)) {
      values_[std::string(flag->name)] = value;
    } else if (const DriverFlag* fixed = find_driver_flag(kDefaultOnlyFlags, word)) {
      if (value != fixed->value) {
        throw InputError(fmt::format("{} is '{}', but a case can only have {}", fixed->name,
                                     shorten(value, 40), fixed->value));
      }
    } else if (find_driver_flag(kIgnoredFlags, word) == nullptr) {
      throw InputError(fmt::format("'{}' is no flag of MIOpenDriver's conv", shorten(word, 40)));
    }
  }

  std::map<std::string, std::string> values_;
};

/// A ckProfiler line from `verify` to the right padding.
std::string profiler_problem(const DriverSettings& settings, std::size_t dims) {
  std::string text =
      fmt::format("{} 2 0 1 {} {} {} {} {}", settings.number("verify", 0, 2), dims,
                  settings.number("group_count", 1), settings.number("batchsize", 1),
                  settings.per_group("out_channels"), settings.per_group("in_channels"));
  for (const std::string_view size : {"fil", "in", "conv_stride", "dilation", "pad", "pad"}) {
    for (const char axis : std::string_view("dhw").substr(3 - dims)) {
      text += fmt::format(" {}",
                          settings.number(fmt::format("{}_{}", size, axis), size == "pad" ? 0 : 1));
    }
  }
  return text;
}

}  // namespace

bool is_miopen_line(std::string_view line) {
  const std::vector<std::string> found = driver_words(line);
  return found.size() > 1 && found[1].starts_with('-');
}

std::vector<std::vector<std::string>> miopen_cases(std::string_view line) {
  const std::vector<std::string> found = driver_words(line);
  const std::size_t dtype = attention::detail::parse_case_choice(
      "MIOpenDriver's operation", lowercase(found.at(0)), kDriverOperations);
  const DriverSettings settings{std::span(found).subspan(1)};
  const std::size_t dims = settings.number("spatial_dim", 1, 3);
  const bool channels_last = settings.channels_last(dims);
  const std::string problem = profiler_problem(settings, dims);
  const std::int64_t wanted = settings.number("forw", 0, 7);

  std::vector<std::vector<std::string>> cases;
  for (const DriverDirection& direction : kDriverDirections) {
    if (wanted == 0 || (wanted & direction.bit) != 0) {
      // A forward line has an index type. The others have a split-K, which is left to a search.
      const bool forward = direction.bit == 1;
      cases.push_back(
          words(fmt::format("{} {} {} {} {} {}", direction.operation, direction.dtypes.at(dtype),
                            channels_last ? direction.channels_last : direction.channels_first,
                            forward ? "0" : "", problem, forward ? "" : "-1")));
    }
  }
  return cases;
}

}  // namespace torchlap::detail
