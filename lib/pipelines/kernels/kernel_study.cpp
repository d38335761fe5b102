#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "attention/cases/saved_call.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "pipelines/kernels/convolution.hpp"
#include "pipelines/kernels/trials.hpp"
#include "run/axes.hpp"
#include "tensors/autocast.hpp"
#include "torchlap/pipelines/kernels.hpp"

namespace torchlap {
namespace {

/// The case's line, in which an axis replaces the field of its name.
std::string case_line_at_point(const Workload& workload) {
  Params fields;
  for (const auto& [name, value] : workload.point.items()) {
    if (workload.name.find(fmt::format(" {}=", name)) != std::string::npos) {
      fields.set(name, workload.params.get(name, ""));
    }
  }
  return detail::name_at(workload.name, fields);
}

/// A convolution's line names no fields, so its axes have these names.
detail::ConvolutionCase convolution_at_point(detail::ConvolutionCase conv,
                                             const Workload& workload) {
  const auto follow = [&](const char* name, std::int64_t& size) {
    if (workload.point.contains(name)) {
      size = detail::parse_case_number(name, workload.params.get(name, ""), 1);
    }
  };
  follow("batch", conv.batch);
  follow("groups", conv.groups);
  follow("in_channels", conv.in_channels);
  follow("out_channels", conv.out_channels);
  return conv;
}

class CasePipeline : public Pipeline {
 public:
  void load(const LoadContext& context) override {
    std::vector<std::filesystem::path> saved_calls;
    for (const Workload& workload : context.workloads) {
      if (const auto saved = detail::saved_call_spec(workload.name)) {
        saved_calls.emplace_back(saved->file);
      }
    }
    if (!saved_calls.empty()) {
      context.record_input("saved_calls", std::move(saved_calls));
    }
  }

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    if (detail::autocast_is_on()) {
      throw Unsupported("a kernel case has one dtype, so autocast does not apply: use dtype=");
    }
    const detail::Case parsed = detail::parse_case(case_line_at_point(cell.workload));
    if (const auto* conv = std::get_if<detail::ConvolutionCase>(&parsed)) {
      return detail::bind_convolution(convolution_at_point(*conv, cell.workload), cell);
    }
    return detail::bind_attention(std::get<detail::CaseSpec>(parsed), cell);
  }
};

/// What a list of cases asks of the backends.
struct CaseSurvey {
  explicit CaseSurvey(const std::vector<Workload>& cases) {
    for (const Workload& workload : cases) {
      const detail::Case parsed = detail::parse_case(workload.name);
      const auto* conv = std::get_if<detail::ConvolutionCase>(&parsed);
      if (conv == nullptr) {
        attention = true;
      } else {
        convolutions = true;
        splits.insert(conv->split_k);
      }
    }
  }

  bool attention = false;
  bool convolutions = false;
  std::set<std::int64_t> splits;
};

/// Whether a backend that has this part also sets the parameter, which is then not searched for.
bool set_beside(const std::vector<std::string>& backends, const std::string& part,
                const std::string& parameter) {
  return std::ranges::any_of(backends, [&](const std::string& backend) {
    const auto parts = detail::split(backend, '+');
    return std::ranges::count(parts, part) > 0 &&
           std::ranges::any_of(
               parts, [&](const std::string& other) { return other.starts_with(parameter + "="); });
  });
}

void define_builtin_convolutions(Study& study, const CaseSurvey& survey) {
  for (Backend& backend : detail::builtin_convolutions()) {
    backend.attention = attention::find_kernel(backend.name);
    if (survey.convolutions) {
      backend.configurations = {Params().set("memory_format", "contiguous"),
                                Params().set("memory_format", "channels_last")};
    }
    study.define(std::move(backend));
  }
}

void define_convolution_operators(Study& study, const std::vector<std::string>& backends,
                                  const CaseSurvey& survey) {
  const auto parts = detail::split(detail::join(backends, "+"), '+');
  for (const std::string& name : std::set(parts.begin(), parts.end())) {
    auto kernel = detail::operator_replacement(detail::kConvolution, name);
    kernel = kernel ? kernel : detail::operator_replacement(detail::kConvolutionBackward, name);
    if (!kernel) {
      continue;
    }
    Backend backend{.name = name,
                    .replacements = {std::make_shared<const detail::Replacement>(*kernel)}};
    std::set<std::int64_t> splits = survey.splits;
    if (splits.erase(detail::kSearchSplitK) > 0 &&
        std::ranges::count(kernel->parameters, "split_k") > 0 &&
        !set_beside(backends, name, "split_k")) {
      splits.insert({1, 2, 4, 8, 16, 32, 64, 128});
      backend.params.set(detail::kSearchesSplitKParam, true);
      for (const std::int64_t split : splits) {
        backend.configurations.push_back(Params().set("split_k", split));
      }
    }
    study.define(std::move(backend));
  }
}

}  // namespace

std::vector<Workload> read_cases(const std::filesystem::path& file) {
  std::vector<Workload> cases;
  if (detail::saved_call_spec(file.string())) {
    cases.emplace_back().name = file.string();
  } else {
    cases = detail::parse_cases(detail::read_bytes(file), file.string());
  }
  for (const Workload& workload : cases) {
    if (detail::saved_call_spec(workload.name)) {
      attention::detail::load_call(workload.name, at::kCPU);  // a bad one is named before any runs
    }
  }
  return cases;
}

Study kernel_study(std::vector<Workload> cases, std::vector<std::string> backends,
                   StudyOptions options) {
  const CaseSurvey survey(cases);
  if (backends.empty()) {
    backends.emplace_back("native");
    if (survey.attention) {
      backends.emplace_back("math");
    }
    if (survey.convolutions) {
      backends.emplace_back("im2col");
    }
  }
  options.default_budget = std::min(options.default_budget, Seconds(2));
  options.sweep = true;
  options.remove_launch_gaps = options.remove_launch_gaps.value_or(true);
  options.cache = options.cache.value_or(options.device.is_cpu() ? Cache::warm : Cache::cold);

  Study study("kernels", std::move(options));
  // Attention is verified only on a kernel that was chosen.
  study.define({.name = "default", .attention = attention::find_kernel("native")});
  define_builtin_convolutions(study, survey);
  define_convolution_operators(study, backends, survey);
  study.pipeline(std::make_shared<CasePipeline>())
      .pipeline_for_dtype([](at::ScalarType) { return nullptr; })  // it has no weights to copy
      .backends(std::move(backends))
      .columns({{"tflops_per_second", "TFLOP/s"}, {"gigabytes_per_second", "GB/s"}});
  for (Workload& workload : cases) {
    study.workload(std::move(workload));
  }
  return study;
}

}  // namespace torchlap
