#include "pipelines/modules/drawn_inputs.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "calls/observer.hpp"
#include "core/strings.hpp"
#include "pipelines/modules/named_sizes.hpp"
#include "tensors/compare.hpp"
#include "tensors/seeded_defaults.hpp"
#include "timing/lap_log.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

/// There are few, so that two builds of a model, run in different processes, get the same one.
constexpr std::array<std::int64_t, 3> kDrawLimits{256, 16, 2};

struct DrawnInput {
  std::string name;
  ArrayType type;
};

/// The inputs of several whole numbers that have no value, the largest first. The chain has no
/// named size.
std::vector<DrawnInput> inputs_to_draw(const Chain& chain) {
  std::vector<DrawnInput> drawn;
  for (const ChainStep& step : chain.steps) {
    for (const std::string& name : step.inputs) {
      if (!chain.inputs.contains(name) ||
          std::ranges::count(chain.steps, name, &ChainStep::counter) > 0 ||
          std::ranges::count(drawn, name, &DrawnInput::name) > 0) {
        continue;
      }
      try {
        const InputSpec spec = parse_input_spec(chain.inputs.at(name));
        if (spec.file.empty() && spec.integers.empty() && !spec.type.element->is_float() &&
            spec.type.elements() > 1) {
          drawn.push_back({name, spec.type});
        }
      } catch (const InputError&) {
        continue;  // making the input refuses it, and quotes the spec
      }
    }
  }
  std::ranges::stable_sort(drawn, std::greater(),
                           [](const DrawnInput& input) { return input.type.elements(); });
  return drawn;
}

/// What a run on trial inputs came to, from worst to best.
enum class TrialRun : std::uint8_t { failed, not_finite, finite };

/// Runs a chain on modules of its own.
class InputTester {
 public:
  explicit InputTester(const LoadContext& context) : context_(context) {}

  /// Throws InputError if the chain cannot be loaded.
  TrialRun run(const Chain& chain) {
    const ChainPipeline::Loaded loaded = load_chain(chain, context_, modules_);
    is_skipped_ = !loaded.skip.empty();
    if (is_skipped_) {
      return TrialRun::failed;
    }
    for (const std::shared_ptr<Module>& module : loaded.modules) {
      table_rows_.insert(module->facts().table_rows.begin(), module->facts().table_rows.end());
    }
    const SeededDefaults seeded(context_.device, context_.seed);
    takes_offsets_ = false;
    const auto note_table = [this](const OperatorCall& call) {
      if (call.name == "aten::embedding" || call.name == "aten::embedding_bag") {
        table_rows_.insert(call.arguments.front().toTensor().size(0));
        takes_offsets_ = takes_offsets_ || call.name == "aten::embedding_bag";
      }
    };
    try {
      LapLog log(current_stream(context_.device), context_.seed);
      Lap lap(log);
      Outputs outputs;
      observe_operators({.start = note_table, .wants_arguments = true},
                        [&] { outputs = bind_chain(chain, loaded, false)->run(lap); });
      const bool finite = std::ranges::all_of(outputs, [](const Outputs::value_type& output) {
        return !output.second.defined() || all_finite(output.second);
      });
      return finite ? TrialRun::finite : TrialRun::not_finite;
    } catch (const std::exception&) {
      return TrialRun::failed;
    }
  }

  /// Of the tables that the runs so far looked indices up in.
  const std::set<std::int64_t>& table_rows() const { return table_rows_; }
  /// Whether the chain is meant for another device.
  bool is_skipped() const { return is_skipped_; }
  /// Whether some input may be offsets into another, which no drawn values are.
  bool takes_offsets() const { return takes_offsets_; }

 private:
  const LoadContext& context_;
  ChainPipeline::Modules modules_;
  std::set<std::int64_t> table_rows_;
  bool is_skipped_ = false;
  bool takes_offsets_ = false;
};

/// The limit that no table rules out. The leading input is taken for tokens or pixels, and the
/// others for masks or flags, which mean nothing above 1.
std::int64_t highest_limit(const DrawnInput& input, bool leads, std::set<std::int64_t> rows) {
  const at::ScalarType dtype = input.type.element->dtype;
  if (dtype == at::kBool) {
    return 2;
  }
  if (!leads) {
    return rows.contains(1) ? 1 : 2;
  }
  if (rows.size() > 1) {
    rows.erase(1);  // RoBERTa has one token type
  }
  const std::int64_t of_type = dtype == at::kChar ? 128 : kDrawLimits.front();
  if (rows.empty()) {
    return c10::elementSize(dtype) == 1 ? of_type : 2;
  }
  return std::min(*rows.begin(), of_type);
}

/// Whether the input is the first of the call's largest integer inputs, with a value or without.
bool is_leading_input(const DrawnInput& input, const Chain& chain, const LoadContext& context) {
  std::optional<std::string> leader;
  std::int64_t most = 0;
  for (const ChainStep& step : chain.steps) {
    for (const std::string& name : step.inputs) {
      if (!chain.inputs.contains(name)) {
        continue;
      }
      const at::Tensor value = make_input(chain.inputs.at(name), chain.folder, context.seed);
      if (at::isIntegralType(value.scalar_type(), false) && value.numel() > most) {
        leader = name;
        most = value.numel();
      }
    }
  }
  return leader == input.name;
}

/// For chains with no named size. Nothing if the first runs on no inputs that were tried.
std::optional<std::map<std::string, std::int64_t>> limits_that_run(std::vector<Chain> compared,
                                                                   const LoadContext& context) {
  std::set<std::int64_t> rows;
  for (const Chain& other : std::span(compared).subspan(1)) {
    InputTester tester(context);
    tester.run(other);
    rows.insert(tester.table_rows().begin(), tester.table_rows().end());
  }
  Chain& chain = compared.front();
  InputTester tester(context);
  TrialRun best = tester.run(chain);
  if (tester.is_skipped()) {
    return std::nullopt;
  }
  rows.insert(tester.table_rows().begin(), tester.table_rows().end());
  for (const DrawnInput& input : inputs_to_draw(chain)) {
    const bool leads = is_leading_input(input, chain, context);
    const std::int64_t highest = highest_limit(input, leads, rows);
    // An index that is out of range ends a GPU's context, so nothing there is tried on chance: only
    // bytes, and the ids and masks of a model whose tables are known.
    const bool is_known = c10::elementSize(input.type.element->dtype) == 1 ||
                          (!rows.empty() && (leads || !tester.takes_offsets()));
    if (!context.device.is_cpu() && !is_known) {
      continue;
    }
    for (const std::int64_t limit : kDrawLimits) {
      if (limit > highest) {
        continue;
      }
      chain.draw_limits[input.name] = limit;
      if (const TrialRun run = tester.run(chain); run != TrialRun::failed && run >= best) {
        best = run;
        break;
      }
      chain.draw_limits.erase(input.name);
    }
  }
  return best == TrialRun::failed ? std::nullopt : std::optional(chain.draw_limits);
}

bool holds_one_value(const at::Tensor& tensor) {
  const at::Tensor values = tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor;
  return values.numel() == 0 || values.min().equal(values.max());
}

}  // namespace

void choose_draw_limits(std::span<Chain> compared, const LoadContext& context) {
  // Expected outputs were worked out from known inputs, which with no value are zeros.
  if (!compared.front().expected.empty()) {
    return;
  }
  // A package may refuse some points of an axis, so a few are tried.
  constexpr std::size_t kMaxPoints = 8;
  const bool has_sizes = !size_names(compared.front()).empty();
  std::set<std::map<std::string, std::string>> tried;
  for (const Workload& workload : context.workloads) {
    std::vector<Chain> sized;
    for (const Chain& chain : compared) {
      // On a copy, since this must not count as reading a parameter.
      sized.push_back(with_sizes(chain, Params().update(workload.params)));
    }
    try {
      if (!inputs_to_draw(sized.front()).empty() && tried.insert(sized.front().inputs).second) {
        if (const auto limits = limits_that_run(std::move(sized), context)) {
          std::ranges::for_each(compared, [&](Chain& chain) { chain.draw_limits = *limits; });
          return;
        }
      }
    } catch (const InputError&) {
      if (!has_sizes) {
        throw;
      }
    }
    if (!has_sizes || tried.size() == kMaxPoints) {
      return;
    }
  }
}

void report_inputs(const Chain& chain, const NamedTensors& inputs, CellResult& result) {
  std::vector<std::string> ranges;
  for (const DrawnInput& input : inputs_to_draw(chain)) {
    const auto limit = chain.draw_limits.find(input.name);
    const bool is_zeros = limit == chain.draw_limits.end();
    ranges.push_back(is_zeros
                         ? input.name + " is zeros"
                         : fmt::format("{} is drawn from 0 to {}", input.name, limit->second - 1));
    result.constant_inputs = result.constant_inputs || is_zeros;
  }
  if (!ranges.empty()) {
    result.notes["inputs"] = join(ranges, "; ");
  }
  const auto is_constant = [](const NamedTensors::value_type& input) {
    return holds_one_value(input.second);
  };
  result.constant_inputs =
      result.constant_inputs || (!inputs.empty() && std::ranges::all_of(inputs, is_constant));
}

}  // namespace torchlap::detail
