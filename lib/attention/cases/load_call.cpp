#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "attention/cases/case.hpp"
#include "attention/cases/saved_call.hpp"
#include "calls/saved_strides.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "tensors/safetensors_file.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

/// A saved call's tensors and settings, by name. Throws InputError with the cause alone.
class CallFile {
 public:
  CallFile(const torchlap::detail::SafetensorsFile& file, at::Device device)
      : tensors_(file.read_all()), settings_(file.read_metadata()), device_(device) {}

  /// A mask under another name would otherwise be replayed as no mask.
  void require_known_names() const {
    static constexpr std::array kTensors{"query",     "key",        "value",
                                         "mask",      "query_mask", "sinks",
                                         "q_offsets", "kv_offsets", "block_table"};
    static constexpr std::array kSettings{"layout", "causal",  "window",      "ahead",
                                          "scale",  "softcap", "log_sum_exp", "format"};
    const auto require_among = [](const std::string& name, const auto& known, const char* kind) {
      if (std::ranges::count(known, name) == 0) {
        throw InputError(fmt::format("the {} '{}' is not one of {}", kind, shorten(name, 40),
                                     fmt::join(known, ", ")));
      }
    };
    for (const auto& [name, values] : tensors_) {
      require_among(name, kTensors, "tensor");
    }
    for (const auto& [name, text] : settings_) {
      if (!name.ends_with("_strides")) {
        require_among(name, kSettings, "setting");
      }
    }
  }

  /// Undefined if it is not there.
  at::Tensor tensor(const std::string& name) const {
    if (!tensors_.contains(name)) {
      return {};
    }
    return torchlap::detail::with_saved_strides(tensors_.at(name).to(device_), settings_, name);
  }

  at::Tensor required(const std::string& name, std::int64_t dims) const {
    at::Tensor found = tensor(name);
    if (!found.defined() || found.dim() != dims) {
      throw InputError(fmt::format("the call needs a tensor '{}' of {} dimensions", name, dims));
    }
    return found;
  }

  Indices offsets(const std::string& name) const {
    const at::Tensor values = required(name, 1).to(at::kCPU, at::kLong).contiguous();
    const std::span all(values.const_data_ptr<std::int64_t>(), values.numel());
    if (all.empty() || std::ranges::min(all) < 0) {
      throw InputError(name + " must be running totals from 0");
    }
    return {all.begin(), all.end()};
  }

  std::string text(const std::string& name, const char* fallback) const {
    return settings_.contains(name) ? settings_.at(name) : fallback;
  }

  std::optional<double> real(const std::string& name) const {
    if (!settings_.contains(name)) {
      return std::nullopt;
    }
    const auto value = torchlap::detail::parse_real(settings_.at(name));
    if (!value) {
      throw InputError(
          fmt::format("{} is '{}', but must be a number", name, shorten(settings_.at(name), 40)));
    }
    return value;
  }

  /// The first of `names` if it is not there.
  template <class Choice>
  Choice choice(const char* name, std::span<const char* const> names) const {
    return static_cast<Choice>(parse_case_choice(name, text(name, names.front()), names));
  }

 private:
  torchlap::detail::NamedTensors tensors_;
  torchlap::detail::StoredMetadata settings_;
  at::Device device_;
};

std::int64_t longest_sequence(const Indices& offsets) {
  std::int64_t longest = 0;
  for (std::int64_t i = 0; i + 1 < std::ssize(offsets); ++i) {
    longest = std::max(longest, length_at(offsets, i));
  }
  return longest;
}

void read_shape(const CallFile& file, const Inputs& inputs, Problem& problem) {
  const auto& [query, key, value] = inputs;
  const std::int64_t head_axis = problem.layout == Layout::bhsd ? -3 : -2;
  problem.dtype = query.scalar_type();
  problem.heads = query.size(head_axis);
  problem.kv_heads = key.size(head_axis);
  problem.head_dim = query.size(-1);
  problem.value_dim = value.size(-1);
  if (is_dense(problem.layout)) {
    const std::int64_t token_axis = problem.layout == Layout::bhsd ? 2 : 1;
    problem.batch = query.size(0);
    problem.q_length = query.size(token_axis);
    problem.kv_length = key.size(token_axis);
    return;
  }
  problem.q_offsets = file.offsets("q_offsets");
  problem.kv_offsets = file.offsets("kv_offsets");
  problem.batch = std::ssize(problem.q_offsets) - 1;
  problem.q_length = longest_sequence(problem.q_offsets);
  problem.kv_length = longest_sequence(problem.kv_offsets);
  if (problem.layout == Layout::paged) {
    problem.block_size = key.size(1);
    problem.block_table = file.required("block_table", 2).to(at::kInt);
    if (problem.block_table.lt(0)
            .logical_or(problem.block_table.ge(key.size(0)))
            .any()
            .item<bool>()) {
      throw InputError("block_table names a block that the cache does not have");
    }
  }
}

SavedCall read_call(const CallFile& file, at::Device device) {
  Problem problem{.layout = file.choice<Layout>("layout", kLayoutNames),
                  .device = device,
                  .causal = file.choice<Causal>("causal", kCausalNames),
                  .window = parse_case_number("window", file.text("window", "0"), 0),
                  .scale = file.real("scale"),
                  .mask = file.tensor("mask"),
                  .query_mask = file.tensor("query_mask"),
                  .softcap = file.real("softcap").value_or(0),
                  .sinks = file.tensor("sinks")};
  if (const std::string ahead = file.text("ahead", ""); !ahead.empty()) {
    problem.ahead = parse_case_number("ahead", ahead, 0);
  }
  const std::int64_t key_dims = problem.layout == Layout::varlen ? 3 : 4;
  const Inputs inputs{file.required("query", is_dense(problem.layout) ? 4 : 3),
                      file.required("key", key_dims), file.required("value", key_dims)};
  file.require_known_names();
  read_shape(file, inputs, problem);
  validate(problem);
  validate(problem, inputs.query, inputs.key, inputs.value);
  if (inputs.query.numel() == 0 || inputs.key.numel() == 0) {
    throw InputError("the call has no queries or no keys");
  }
  if (parse_case_number("log_sum_exp", file.text("log_sum_exp", "0"), 0, 1) == 1) {
    problem.log_sum_exp =
        at::zeros(log_sum_exp_sizes(problem), at::device(device).dtype(at::kFloat));
  }
  return {problem, inputs};
}

}  // namespace

SavedCall load_call(const std::filesystem::path& path, at::Device device) {
  const CallFile file(torchlap::detail::SafetensorsFile(path), device);
  try {
    return read_call(file, device);
  } catch (const InputError& error) {
    throw InputError(printable(fmt::format("{}: {}", path.string(), error.what())));
  }
}

}  // namespace torchlap::attention::detail
